quire_layer(formats
  SOURCES config.cpp generation_config.cpp json.cpp safetensors.cpp weight_files.cpp
  USES base
  PUBLIC nlohmann_json::nlohmann_json)
