quire_layer(scheduler
  SOURCES scheduler.cpp step_sizer.cpp waiting_room.cpp
  USES base cache)
