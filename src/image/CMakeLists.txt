find_package(GIF 5 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(webp REQUIRED IMPORTED_TARGET GLOBAL libwebp)

quire_layer(image
  SOURCES decode.cpp gif.cpp jpeg.cpp orientation.cpp png.cpp png_metadata.cpp prepare.cpp resample.cpp webp.cpp
  USES spec
  PRIVATE GIF::GIF JPEG::JPEG PNG::PNG PkgConfig::webp ZLIB::ZLIB)
# The loops over pixels rely on the vectoriser.
target_compile_options(quire_image PRIVATE $<$<CONFIG:Release>:-O3>)
