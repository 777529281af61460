#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/program.h"
#include "formats/config.h"
#include "models/rope.h"
#include "spec/attention_span.h"

namespace quire {

/// What one layer keeps in the cache.
struct LayerMemory {
  std::vector<LayerState> kv;
  std::vector<RecurrentState> recurrent;
};

/// The sizes and choices of a decoder-only transformer. A family fills in its defaults, as `transformers` has them,
/// and then reads its config over them.
struct Decoder {
  int vocabulary = 0;
  int hidden = 0;
  int intermediate = 0;
  int layer_count = 0;
  int heads = 0;
  int kv_heads = 0;  ///< 0 for as many as `heads`.
  int head_dim = 0;  ///< 0 for `hidden / heads`.
  int context = 0;
  double epsilon = 1e-6;
  double rope_theta = 10000;
  double rope_share = 1;     ///< Of a head that turns.
  int original_context = 0;  ///< As `Rope::Defaults` has it.
  bool tied_embeddings = false;
  Gating gating;

  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;  ///< Queries and keys are normalised, head by head.
  bool sinks = false;
  float norm_offset = 0;  ///< Added to every norm's weights.
  float embedding_scale = 1;
  float attention_scale = 0;
  float logit_cap = 0;  ///< 0 for none.
  float logit_scale = 1;

  /// Multiplies each branch before it is added to the residual stream. That costs no operation: the stream is held
  /// divided by this, which only the epsilon of its norms can tell.
  float residual_scale = 1;

  std::string body = "model.";  ///< What the names of the published tensors start with.
  std::string embedding = "embed_tokens";
  std::string final_norm = "norm";

  Rope rope;
  Rope window_rope;
  std::optional<Rope::Growth> query_growth;
  std::vector<LayerMemory> layers;  ///< That of an MTP layer may follow the others.

  /// Reads the keys that all families share. Every layer starts with full attention.
  void read(const Config& config);

  /// Its two halves, for families whose ropes lie elsewhere. A key that is read counts as applied.
  void read_without_rope(const Config& config);
  void read_rope(const Config& config);

  /// Gives `sliding_window` to the layers that `layer_types` names, or without that key to those that `slides` picks.
  /// A `default_window` of 0 is none.
  void read_windows(const Config& config, int default_window, const std::function<bool(int layer)>& slides);

  /// Where a layer's first state of each kind stands among all of the model's.
  int first_kv(int layer) const;
  int first_recurrent(int layer) const;
};

struct LayerTypes {
  std::string_view key;
  std::string_view special;
  std::string_view usual;
};

/// A layer's type by its name in `transformers` 5, which calls "mamba" and "attention" otherwise.
std::string_view current_layer_type(std::string_view type);

/// For each layer, whether the list under `key` gives it the type `special` rather than `usual`; without that key,
/// whether `fallback` picks it. Other types are refused.
std::vector<bool> read_layer_types(const Config& config, const LayerTypes& types, int layer_count,
                                   const std::function<bool(int layer)>& fallback);

}  // namespace quire
