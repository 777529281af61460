# Apart from the test, so that it is optimised.
add_library(quire_simulation STATIC
  client.cpp cold_run.cpp fake_backend.cpp fake_experts.cpp fake_tier.cpp simulation.cpp world.cpp)
target_link_libraries(quire_simulation PUBLIC quire_engine quire_fake_device)

# The long mode takes about ten minutes of one core.
quire_test(simulation SOURCES simulation_test.cpp LIBRARIES quire_simulation TIMEOUT 3600)
