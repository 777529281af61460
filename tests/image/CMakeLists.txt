find_package(ZLIB REQUIRED)

quire_test(image SOURCES decode_test.cpp prepare_test.cpp LIBRARIES quire_image ZLIB::ZLIB)
