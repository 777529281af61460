quire_layer(executor
  SOURCES executor.cpp hidden_states.cpp host_inputs.cpp operands.cpp program_cuts.cpp split_backend.cpp
  USES backend models sampling)
