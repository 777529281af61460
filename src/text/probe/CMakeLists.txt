target_sources(quire_text PRIVATE call_layout.cpp calls.cpp prober.cpp replies.cpp thoughts.cpp)
