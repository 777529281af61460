# The Python package is python/quire with the library and the program inside it.

if(SKBUILD)
  # A wheel holds no links, so the library has one name.
  set_property(TARGET quire_library PROPERTY VERSION)
  set_property(TARGET quire_library PROPERTY SOVERSION)
  install(TARGETS quire_library LIBRARY DESTINATION quire)
  install(TARGETS quire RUNTIME DESTINATION quire/bin)
  return()
endif()

# For the tests, the same in links: put this folder of the build on PYTHONPATH.
file(GLOB modules CONFIGURE_DEPENDS quire/*.py quire/py.typed)
add_custom_target(python_package ALL DEPENDS quire quire_library
  COMMAND ${CMAKE_COMMAND} -E make_directory quire/bin
  COMMAND ln -sf ${modules} quire
  COMMAND ln -sf $<TARGET_FILE:quire_library> quire/libquire.so
  COMMAND ln -sf $<TARGET_FILE:quire> quire/bin/quire)
