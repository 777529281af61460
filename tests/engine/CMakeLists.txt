quire_test(engine SOURCES reference_test.cpp LIBRARIES quire_engine)
