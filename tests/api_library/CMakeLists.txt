# Through the shared library, as its users link it.
quire_test(library SOURCES library_test.cpp LIBRARIES quire::quire CONCURRENT)
quire_test(c_api SOURCES c_api_test.cpp LIBRARIES quire::quire CONCURRENT)
