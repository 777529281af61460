if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/jinja/CMakeLists.txt)
  add_subdirectory(jinja)
endif()
