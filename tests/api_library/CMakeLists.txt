# Through the shared library, as its users link it.
quire_test(library SOURCES library_test.cpp LIBRARIES quire::quire CONCURRENT)
