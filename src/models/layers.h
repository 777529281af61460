#pragma once

#include <functional>
#include <string>

#include "models/decoder.h"
#include "models/recorder.h"

namespace quire {

struct AttentionOptions {
  std::string_view module = "self_attn";
  std::string_view output = "o_proj";
  std::string_view query_norm = "q_norm";
  std::string_view key_norm = "k_norm";
  bool fused = false;           ///< The publisher has one matrix, `qkv_proj`.
  bool rotary = true;           ///< Otherwise attention knows no positions (NoPE).
  bool wide_norms = false;      ///< Queries are normalised across all of their heads, as are keys.
  bool gated = false;           ///< Each head of `q_proj` is a query and then a gate for the head's output.
  bool value_norm = false;      ///< Values are normalised, without weights.
  bool keys_as_values = false;  ///< There is no `v_proj`.
  std::optional<int> alias_of;  ///< The earlier layer whose keys and values this one attends to.
};

/// What a publisher calls an MLP's matrices. Converters may have given them the usual names, which are found too.
struct MlpNames {
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  bool fused = false;  ///< `gate` and `up` name one tensor, and are its halves.

  /// One matrix serves as both.
  bool ungated() const { return gate == up && !fused; }
};

inline constexpr MlpNames kNumberedMlp{"w1", "w3", "w2"};

struct MlpOptions {
  std::string module = "mlp";
  int inner = 0;  ///< 0 for the decoder's.
  MlpNames names;
  std::optional<ColumnSlice> sigmoid_of;  ///< One column, whose sigmoid scales the result.
};

/// The parts that families build a decoder layer from. Tensor names are relative to the layer.
struct Layer {
  Recorder& recorder;
  const Decoder& decoder;
  int index;
  std::string prefix;  ///< Such as "model.layers.3."
  BufferId hidden;     ///< The residual stream.

  Projection linear(const std::string& module, int rows, int columns, bool bias = false) const {
    return recorder.weights().linear(prefix + module, rows, columns, bias);
  }

  std::vector<float> floats(const std::string& name, const Weights::Shape& shape) const {
    return recorder.weights().floats(prefix + name, shape);
  }

  bool has(std::string_view module) const { return recorder.weights().has(fmt::format("{}{}.weight", prefix, module)); }

  /// Normalises the residual stream or a branch, into a buffer that lasts until the next norm.
  BufferId norm(const std::string& name, BufferId in) const;
  void norm_stream(const std::string& name, BufferId in, BufferId out, float gain = 1) const;

  /// Normalises each run of `width` columns.
  void norm(const std::string& name, int width, ColumnSlice in, ColumnSlice out) const;

  /// Each writes its result to `out`, or adds it there if `out` is the residual stream.
  void output(const std::string& module, BufferId in, BufferId out, bool bias = false) const;
  void attention(BufferId in, BufferId out, const AttentionOptions& options = {}) const;
  void mlp(BufferId in, BufferId out, const MlpOptions& options = {}) const;

  /// A causal convolution of each column, on the layer's first recurrent state.
  struct Convolution {
    std::string module;
    int taps = 0;
    bool bias = false;
    Activation activation = Activation::none;
  };
  BufferId convolve(ColumnSlice in, const Convolution& convolution) const;
};

/// The usual layer: attention and then an MLP, each on a norm of the residual stream and added back to it.
void pre_norm_layer(const Layer& layer);

/// Appends rows whose neighbours turn together, reordered so that their two halves do.
void append_unpaired(const Projection& paired, std::vector<Projection>& parts);

/// Embedding, `record_layer` for each layer, the final norm and the output matrix. `record_inputs` runs after the
/// embedding, on a layer whose prefix is that of the whole model.
using RecordLayer = std::function<void(const Layer&)>;
Model stack(Decoder decoder, RecordLayer record_layer, RecordLayer record_inputs = {});

/// The same for a family whose checkpoints may have an MTP layer, which keeps `memory`. `record_layer` records that
/// too, with the index after the last.
Model stack_with_mtp(Decoder decoder, RecordLayer record_layer, LayerMemory memory);

}  // namespace quire
