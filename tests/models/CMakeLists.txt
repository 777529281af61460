find_package(ZLIB REQUIRED)

quire_test(models SOURCES mamba_test.cpp models_test.cpp tensors_test.cpp LIBRARIES quire_models)
quire_test(quantization SOURCES quantization_test.cpp LIBRARIES quire_models ZLIB::ZLIB)
