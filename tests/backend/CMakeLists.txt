quire_test(kernels SOURCES kernels_test.cpp state_kernels_test.cpp weights_test.cpp LIBRARIES quire_backend)
quire_test(backend SOURCES cpu_test.cpp latent_test.cpp products_test.cpp LIBRARIES quire_backend CONCURRENT)
