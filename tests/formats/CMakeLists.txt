quire_test(formats SOURCES config_test.cpp weight_files_test.cpp LIBRARIES quire_formats)
