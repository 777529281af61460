quire_test(reply SOURCES parser_test.cpp reader_test.cpp stop_matcher_test.cpp LIBRARIES quire_text)
