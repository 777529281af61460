# One shared library with the layers that it needs inside, so that its users need none of Quire's own dependencies.
add_library(quire_library SHARED c_api.cpp llm.cpp options.cpp)
add_library(quire::quire ALIAS quire_library)
target_link_libraries(quire_library PRIVATE quire_dialects)
target_compile_definitions(quire_library PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
target_compile_features(quire_library PUBLIC cxx_std_20)
target_include_directories(quire_library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(quire_library PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
set_target_properties(quire_library PROPERTIES OUTPUT_NAME quire EXPORT_NAME quire
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
