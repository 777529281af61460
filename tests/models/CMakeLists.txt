quire_test(models SOURCES models_test.cpp LIBRARIES quire_models)
