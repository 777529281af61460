find_package(simdjson REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

quire_layer(text
  SOURCES bpe/byte_alphabet.cpp
  USES base formats
  PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc simdjson::simdjson)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/jinja/CMakeLists.txt)
  add_subdirectory(jinja)
endif()
