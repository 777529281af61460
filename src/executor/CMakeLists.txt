quire_layer(executor SOURCES executor.cpp patch_inputs.cpp USES backend models sampling)
