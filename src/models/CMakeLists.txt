quire_layer(models
  SOURCES config_values.cpp decoder.cpp gemma3.cpp gpt_oss.cpp layers.cpp llama.cpp model.cpp qwen.cpp recorder.cpp rope.cpp
  USES base formats backend)
