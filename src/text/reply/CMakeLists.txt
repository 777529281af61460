target_sources(quire_text PRIVATE
  call_text.cpp
  calls.cpp
  format.cpp
  harmony.cpp
  input.cpp
  literals.cpp
  output.cpp
  parser.cpp
  reader.cpp
  rules.cpp
  toolbox.cpp)
