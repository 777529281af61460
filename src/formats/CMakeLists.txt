find_package(CURL 7.87 REQUIRED)

quire_layer(formats
  SOURCES config.cpp generation_config.cpp json.cpp safetensors.cpp sentence_modules.cpp unread_keys.cpp weight_files.cpp
          gguf/files.cpp gguf/header.cpp gguf/metadata.cpp gguf/names.cpp gguf/projector_file.cpp gguf/tokens.cpp
          hub.cpp hub/cache.cpp hub/downloads.cpp hub/gguf_release.cpp hub/http.cpp hub/name.cpp hub/remote.cpp
          hub/removal.cpp hub/safetensors_release.cpp hub/settings.cpp hub/snapshot.cpp
  USES spec
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl)
