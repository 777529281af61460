file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
quire_layer(models SOURCES ${sources} USES spec formats backend PRIVATE PkgConfig::pcre2)
