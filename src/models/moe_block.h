#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/mixture.h"

namespace quire {

/// What takes the place of the MLP in most sparse models: a router, its experts, and perhaps a shared expert. A family
/// fills in its defaults and its names, and then reads its config over them.
struct MoeBlock {
  MoeConfig mixture;
  double scale = 1;  ///< Of the chosen experts' weights.

  /// Names within the layer, and then within `module`. "mlp" is found too, as `transformers` 5 and GGUF have it.
  std::string module = "mlp";
  std::string_view router = "gate";
  std::string_view choice_bias;  ///< Empty for none.
  std::string_view shared = "shared_experts";
  std::string_view shared_gate;  ///< A matrix of one row, whose sigmoid scales the shared expert. Empty for none.

  int shared_inner = 0;     ///< 0 for no shared expert.
  std::vector<bool> dense;  ///< The layers that have a plain MLP instead. Empty for none.

  /// Reads how many experts there are, under either of their usual keys, and how many are chosen.
  void read_counts(const Config& config);

  /// Reads DeepSeek-V3's keys, which other families have taken over with its router: sigmoids, a bias, and groups.
  void read_as_deepseek(const Config& config);

  /// Makes the first `count` of the decoder's layers dense, unless `mlp_layer_types` says otherwise.
  void read_dense_layers(const Config& config, const Decoder& decoder, int count);

  /// Reads Qwen's keys for the same: every so many layers are sparse, unless they are listed.
  void read_sparse_step(const Config& config, const Decoder& decoder);

  /// Adds the result to the residual stream.
  void record(const Layer& layer, BufferId in) const;

  /// Leaves out the shared expert. The router reads `in`; the experts read `expert_in` and write as `record_experts`
  /// does. Gives the scores.
  BufferId record_routed(const Layer& layer, BufferId in, BufferId expert_in, BufferId out) const;
};

/// The usual layer, with these options for its attention and this block for its MLP.
RecordLayer moe_layer(MoeBlock block, const AttentionOptions& attention = {});

}  // namespace quire
