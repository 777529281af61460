quire_layer(scheduler
  SOURCES draft_scheduler.cpp draft_sizer.cpp encoder_scheduler.cpp scheduler.cpp sequence.cpp step_sizer.cpp
          transfer_scheduler.cpp waiting_room.cpp
  USES spec cache)
