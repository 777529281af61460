quire_layer(executor SOURCES executor.cpp host_inputs.cpp USES backend models sampling)
