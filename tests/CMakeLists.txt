find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(concurrent_tests)

add_subdirectory(support)
foreach(layer IN LISTS quire_layers)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${layer}/CMakeLists.txt)
    add_subdirectory(${layer})
  endif()
endforeach()
# For src/api, since tests/api holds the tests of the HTTP API.
add_subdirectory(api_library)
