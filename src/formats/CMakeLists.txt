quire_layer(formats
  SOURCES json.cpp
  USES base
  PUBLIC nlohmann_json::nlohmann_json)
