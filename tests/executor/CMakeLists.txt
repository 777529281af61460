quire_test(executor SOURCES program_cuts_test.cpp split_backend_test.cpp split_models_test.cpp
  LIBRARIES quire_cuda_tested quire_engine quire_image)
