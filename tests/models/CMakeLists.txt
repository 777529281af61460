quire_test(models SOURCES models_test.cpp tensors_test.cpp LIBRARIES quire_models)
