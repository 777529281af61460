// Phi-3, 3.5 and 4: Llama with fused matrices, and perhaps a window, a partial rope and LongRoPE.

#include "models/config_values.h"
#include "models/families.h"
#include "models/layers.h"

namespace quire::families {

Model phi3(const Config& config) {
  Decoder decoder{.context = 4096, .epsilon = 1e-5};
  if (constexpr std::string_view kKey = "original_max_position_embeddings"; config.find<int>(kKey)) {
    decoder.original_context = read_size(config, kKey, 0, kLongestContext);
  }
  decoder.read(config);
  // The models with long contexts say that they have no window by naming a longer one.
  const bool slides = config.get("sliding_window", kUnlimited) < decoder.context;
  decoder.read_windows(config, 0, [&](int /*layer*/) { return slides; });

  return stack(std::move(decoder), [](const Layer& layer) {
    layer.attention(layer.norm("input_layernorm", layer.hidden), layer.hidden, {.fused = true});
    layer.mlp(layer.norm("post_attention_layernorm", layer.hidden), layer.hidden,
              {.names = {.gate = "gate_up_proj", .up = "gate_up_proj", .fused = true}});
  });
}

}  // namespace quire::families
