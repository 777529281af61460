# Apart from the tests, so that it is optimised.
add_library(quire_simulation STATIC fake_device.cpp fake_encoder.cpp ../engine/simulation/fake_tier.cpp ../engine/simulation/simulation.cpp)
target_link_libraries(quire_simulation PUBLIC quire_scheduler quire_kv_transfer quire_test_support)

quire_test(scheduler SOURCES draft_sizer_test.cpp encoder_scheduler_test.cpp overlap_test.cpp scheduler_test.cpp LIBRARIES quire_simulation)
