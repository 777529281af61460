quire_layer(models
  SOURCES
    attention.cpp config_values.cpp decoder.cpp harmless_keys.cpp latent.cpp layers.cpp mixture.cpp model.cpp
    quantization.cpp recorder.cpp rope.cpp safetensors_source.cpp stack.cpp weights.cpp
    families/gemma3.cpp families/gemma4.cpp families/glm.cpp families/gpt_oss.cpp families/lfm2.cpp families/llama.cpp
    families/qwen.cpp families/qwen3_5.cpp families/qwen_vision.cpp families/smolvlm.cpp
    recipe.cpp vision_transformer.cpp
    gguf/architectures.cpp gguf/projector.cpp gguf/tensors.cpp gguf/translation.cpp gguf/unapplied_keys.cpp
  USES spec formats backend)
