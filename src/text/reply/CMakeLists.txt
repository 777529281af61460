target_sources(quire_text PRIVATE
  call_text.cpp
  calls.cpp
  format.cpp
  marked_values.cpp
  harmony.cpp
  input.cpp
  literals.cpp
  output.cpp
  parser.cpp
  reader.cpp
  rules.cpp
  signatures.cpp
  toolbox.cpp
  value_checks.cpp)
