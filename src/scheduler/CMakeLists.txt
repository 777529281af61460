quire_layer(scheduler
  SOURCES draft_sizer.cpp scheduler.cpp scheduler_tiers.cpp scheduler_views.cpp step_sizer.cpp waiting_room.cpp
  USES spec cache)
