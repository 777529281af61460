# What `cmake --install` copies, and the .deb that CPack makes of it.
include(CMakePackageConfigHelpers)

set(made ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT quire.1.gz quire.bash quire.fish DEPENDS quire
  COMMAND quire manual | gzip -9n > quire.1.gz
  COMMAND quire completion bash > quire.bash
  COMMAND quire completion fish > quire.fish)
add_custom_target(installables ALL DEPENDS quire quire_library quire.1.gz quire.bash quire.fish)

install(TARGETS quire)
install(FILES ${made}/quire.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${made}/quire.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME quire)
install(FILES ${made}/quire.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES ../README.md TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY ../docs ../examples TYPE DOC)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/quire)
install(TARGETS quire_library EXPORT quire)
install(DIRECTORY ../include/quire TYPE INCLUDE)
install(EXPORT quire NAMESPACE quire:: FILE quire-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(quire-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${made}/quire-config-version.cmake DESTINATION ${cmake_folder})

# Only the package has the service, whose paths are the system's.
install(FILES quire.service DESTINATION /lib/systemd/system COMPONENT service EXCLUDE_FROM_ALL)
install(FILES quire.toml DESTINATION /etc/quire COMPONENT service EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Quire project")
set(CPACK_PACKAGE_DESCRIPTION "Quire serves language models over OpenAI's and Anthropic's APIs, with the same
bits in any batch, in bounded memory, and without computing a prefix twice.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, passwd")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libvulkan1)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file conffiles postinst prerm postrm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()
include(CPack)
