# Apart from the tests, so that it is optimised. The engine's simulation uses it too.
add_library(quire_fake_device STATIC fake_device.cpp fake_encoder.cpp)
target_link_libraries(quire_fake_device PUBLIC quire_spec quire_test_support)

quire_test(scheduler
  SOURCES draft_sizer_test.cpp encoder_scheduler_test.cpp overlap_test.cpp scheduler_test.cpp step_sizer_test.cpp
  LIBRARIES quire_scheduler quire_fake_device)
