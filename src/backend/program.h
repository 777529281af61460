#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/index.h"
#include "spec/kv_layout.h"
#include "spec/step.h"

namespace quire {

using MatrixId = Index<struct MatrixIdTag>;
using VectorId = Index<struct VectorIdTag>;

/// Activations in fp32, which mostly live for one step.
struct Buffer {
  enum class Rows {
    tokens,        ///< One for each token of the batch.
    outputs,       ///< One for each of those that needs logits.
    patches,       ///< One for each patch of the encoder's piece.
    merged,        ///< One for each token of the piece.
    tile_patches,  ///< As the last two, but these have room for the whole tile, and last from step to step.
    tile_merged,
  };
  int width = 0;
  Rows rows = Rows::tokens;
};

/// Some columns of a buffer.
struct ColumnSlice {
  BufferId buffer;
  int offset = 0;
  int width = 0;
};

/// How a gate and its `up` partner combine. They may be one matrix, which gives relu(up)^2 with `relu`.
struct Gating {
  enum class Kind {
    silu,       ///< silu(gate) * up
    gelu_tanh,  ///< gelu(gate) * up
    clamped,    ///< gate * sigmoid(1.702 * gate) * (up + 1), with the gate at most `limit` and up within it.
    relu,       ///< max(gate, 0) * up
  };
  Kind kind = Kind::silu;
  float limit = 0;
};

/// `gate_gelu_tanh` is `gelu_tanh` as a Gating rounds it.
enum class Activation { none, sigmoid, silu, gelu_tanh, gelu, gate_gelu_tanh, relu };

/// How a row's scores choose its experts and weigh them. Of equal scores, the first wins.
struct Routing {
  enum class Scoring { softmax, sigmoid };
  int chosen = 0;
  Scoring scoring = Scoring::softmax;
  bool normalized = true;          ///< The chosen experts' weights add up to 1,
  std::optional<VectorId> scales;  ///< and are then multiplied by these, one for each expert.

  /// For sigmoid scores. The bias counts in the choice but not in the weights. The experts form equal groups, and only
  /// those groups whose best two experts score highest are chosen from.
  std::optional<VectorId> bias;
  int groups = 1;
  int chosen_groups = 1;
};

/// Queries against latent rows: each head has a plain part and a rotary part, as each row has.
struct RowQueries {
  ColumnSlice plain;
  ColumnSlice rotary;
  std::optional<ColumnSlice> pinned_rotary;  ///< For the pinned keys. Required under a bound.
};

/// What models are made of. In each, a row's result depends on that row's inputs alone, to the bit.
namespace op {

/// out = scale * the token's row of `table`
struct Embed {
  MatrixId table;
  float scale = 1;
  BufferId out;
};

/// RMS-normalises each run of as many columns as `weight` has: a whole row, or each head. May work in place.
struct Norm {
  ColumnSlice in;
  VectorId weight;
  float epsilon = 0;
  ColumnSlice out;
};

/// Gives a row a mean of 0 and a variance of 1, and then its weights and biases. May work in place.
struct LayerNorm {
  ColumnSlice in;
  VectorId weight;
  VectorId bias;
  float epsilon = 0;
  ColumnSlice out;
};

/// out = weight * in + its bias; or out += that.
struct MatMul {
  BufferId in;
  MatrixId weight;
  BufferId out;
  bool accumulate = false;
};

/// out = gating(gate * in, up * in)
struct GatedMatMul {
  BufferId in;
  MatrixId gate;
  MatrixId up;
  Gating gating;
  BufferId out;
};

/// out += the update that the row's adapter makes of `in`. A row without one stays as it is.
struct LowRank {
  BufferId in;
  VectorId weights;  ///< From `pack_low_rank`.
  ColumnSlice out;
};

/// Multiplies each head of `in` by a matrix of its own.
struct HeadMatMul {
  ColumnSlice in;
  std::vector<MatrixId> weights;
  BufferId out;
};

/// Column `i` of `out` is column `order[i]` of `in`.
struct Gather {
  BufferId in;
  VectorId order;   ///< Whole numbers.
  ColumnSlice out;  ///< In another buffer.
};

/// out = activation(gate) * values. A gate of one column serves the whole row. May work in place.
struct Multiply {
  ColumnSlice gate;
  Activation activation = Activation::none;
  ColumnSlice values;
  ColumnSlice out;
};

/// values = activation(values)
struct Activate {
  BufferId values;
  Activation activation = Activation::none;
};

/// values *= factor
struct Scale {
  BufferId values;
  float factor = 1;
};

/// values = cap * tanh(values / cap)
struct SoftCap {
  BufferId values;
  float cap = 0;
};

/// out = min(max(in, least), most). May work in place.
struct Clamp {
  ColumnSlice in;
  float least = 0;
  float most = 0;
  ColumnSlice out;
};

/// values = (values - means) * scales, column by column.
struct Standardize {
  BufferId values;
  VectorId means;
  VectorId scales;
};

/// out += in
struct Add {
  BufferId in;
  BufferId out;
};

/// Rotates the first `rotary_dim` of each head by one of the step's rotary tables, pairing their two halves. May work
/// in place.
struct Rotate {
  ColumnSlice in;
  int head_dim = 0;
  int rotary_dim = 0;
  int table = 0;
  ColumnSlice out;
};

/// Writes each token's keys and values to its slot.
struct StoreKv {
  int layer = 0;
  ColumnSlice keys;
  ColumnSlice values;
};

/// Attention over the stored keys within the layer's attention span, the current chunk's included. In a
/// bidirectional layer, a row sees as far ahead as its horizon.
struct Attend {
  int layer = 0;
  ColumnSlice queries;
  std::optional<ColumnSlice> pinned_queries;  ///< For the pinned keys. Required under a bound.
  float scale = 1;
  std::optional<VectorId> sinks;  ///< For each head, a score that takes its share of the softmax and adds no value.
  BufferId out;
};

/// Writes each token's latent row to its slot.
struct StoreRow {
  int layer = 0;
  ColumnSlice plain;
  ColumnSlice rotary;
};

/// An indexer. Of the stored rows within the layer's attention span, it chooses as many as `out` is wide: those with
/// the highest sum over heads of weight * max(query . row, 0), and of equals the earliest. Only AttendRows can read
/// `out`.
struct ChooseRows {
  int layer = 0;
  RowQueries queries;
  ColumnSlice weights;
  BufferId out;
};

/// Attention over the latent rows within the layer's attention span, or over the chosen ones. A row's plain part is its
/// value.
struct AttendRows {
  int layer = 0;
  RowQueries queries;
  std::optional<BufferId> chosen;
  float scale = 1;
  BufferId out;
};

/// A causal convolution of each column over the sequence. Its state is the latest inputs, in strips of columns.
struct Convolve {
  static constexpr int kMostTaps = 16;

  int state = 0;  ///< Into the model's recurrent states.
  ColumnSlice in;
  VectorId weights;  ///< [taps, oldest first][columns]
  VectorId bias;
  Activation activation = Activation::none;
  BufferId out;

  static constexpr int strip_columns(int columns) { return std::min(round_up(columns, 16), 256); }
  static constexpr RecurrentState state_for(int columns, int taps) {
    return {divide_up(columns, strip_columns(columns)), sizeof(float) * strip_columns(columns) * (taps - 1)};
  }
};

/// The gated delta rule. Each value head has a matrix S, in strips of columns, and for each token
///
///     S *= exp(rate * softplus(time + time_bias));  S += key * sigmoid(strength) * (value - key . S);  out = query . S
struct DeltaRule {
  static constexpr int kStripColumns = 16;

  int state = 0;
  int key_dim = 0;  ///< Even.
  ColumnSlice queries;
  ColumnSlice keys;
  ColumnSlice values;
  ColumnSlice times;  ///< One for each value head, as are the next three.
  ColumnSlice strengths;
  VectorId rates;
  VectorId time_bias;
  bool tiled = false;  ///< Value heads take the key heads by turns, not in runs.
  BufferId out;

  static constexpr RecurrentState state_for(int value_heads, int key_dim, int value_dim) {
    return {value_heads * divide_up(value_dim, kStripColumns), sizeof(float) * key_dim * kStripColumns};
  }
};

/// Mamba-2's selective scan, in which C, B and x act as queries, keys and values. Each value head has a matrix S, in
/// strips of columns, and runs of heads share a key and a query. For each token
///
///     step = softplus(time + time_bias), within its limits
///     S = S * exp(rate * step) + key * (value * step);  out = query . S + skip * value
struct SelectiveScan {
  static constexpr int kStripColumns = 16;

  int state = 0;
  int key_dim = 0;
  ColumnSlice queries;
  ColumnSlice keys;
  ColumnSlice values;
  ColumnSlice times;  ///< One for each value head, as are the next three.
  VectorId rates;
  VectorId time_bias;
  VectorId skips;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();
  BufferId out;

  static constexpr RecurrentState state_for(int value_heads, int key_dim, int value_dim) {
    return {value_heads * divide_up(value_dim, kStripColumns), sizeof(float) * key_dim * kStripColumns};
  }
};

/// Sends each row to its chosen experts, and sums their weighted outputs, best first.
struct Experts {
  struct Expert {
    MatrixId gate;
    MatrixId up;
    MatrixId down;

    /// The order, as Gather has it, in which `gate` and `up` take their input's columns, and that for `down`. Either
    /// all experts have one or none has.
    std::optional<VectorId> in_order;
    std::optional<VectorId> inner_order;
  };
  BufferId in;
  BufferId scores;
  Routing routing;
  int inner = 0;  ///< Rows of each `gate`.
  std::vector<Expert> experts;
  Gating gating;
  BufferId out;
  bool accumulate = false;
};

/// out += the step's blend, for each patch, of the rows of `table`
struct AddBlend {
  MatrixId table;
  BufferId out;
};

/// Keeps the keys and values of the piece's patches, in place of those that an earlier stage kept for them.
struct StorePatches {
  ColumnSlice keys;
  ColumnSlice values;
};

/// Attention over all of the tile's patches, or within windows of them.
struct AttendPatches {
  ColumnSlice queries;
  float scale = 1;
  BufferId out;
  bool windowed = false;  ///< A patch sees only its own window, which the step gives.
};

/// Lays the patches of each token side by side.
struct MergePatches {
  BufferId in;
  BufferId out;
};

/// Gives each token the mean of its patches.
struct PoolPatches {
  BufferId in;
  BufferId out;
};

/// In the rows that stand for a tile: out = one set of its features; or out += that.
struct TakeFeatures {
  int set = 0;
  BufferId out;
  bool accumulate = false;
};

/// Copies the rows that need logits.
struct SelectOutputs {
  BufferId in;
  BufferId out;
};

}  // namespace op

using Operation =
    std::variant<op::Embed, op::Norm, op::LayerNorm, op::MatMul, op::GatedMatMul, op::HeadMatMul, op::Gather,
                 op::Multiply, op::Scale, op::SoftCap, op::Clamp, op::Standardize, op::Add, op::Rotate, op::StoreKv,
                 op::Attend, op::StoreRow, op::ChooseRows, op::AttendRows, op::Convolve, op::DeltaRule,
                 op::SelectiveScan, op::Experts, op::SelectOutputs, op::Activate, op::AddBlend, op::StorePatches,
                 op::AttendPatches, op::MergePatches, op::PoolPatches, op::TakeFeatures, op::LowRank>;

template <typename... Kinds>
bool is_any(const Operation& operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}

/// What turns a tile's patches into features. A token's patches follow one another.
struct EncoderProgram {
  int token_patches = 0;
  int piece_tokens = 0;  ///< The most.
  LayerState attention;
  BufferId pixels;  ///< This buffer is the step's input.
  std::vector<std::vector<Operation>> stages;
  std::vector<BufferId> features;  ///< Sets of one width. In a page, each token has its sets side by side.

  /// Otherwise `attention` has no heads, and no stage stores patches or attends to them.
  bool attends() const { return attention.kv_heads > 0; }
};

/// A model's forward pass, recorded once and run for every step.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Operation> operations;
  BufferId logits;  ///< This buffer is the step's output.
  std::optional<EncoderProgram> encoder;

  /// For a part of a model: whether any of its parts has a ChooseRows. That decides how a backend rounds in all of
  /// them.
  bool model_has_indexer = false;

  /// A draft model or an MTP layer, which runs in place of `operations` for a draft's batch, and writes the same
  /// logits. Its layers and recurrent states are those of `KvLayout::joined`.
  std::vector<Operation> draft;

  /// The hidden states that an MTP layer is given, and gives.
  struct Mtp {
    BufferId of_model;
    BufferId input;
    BufferId output;
  };
  std::optional<Mtp> mtp;

  /// An indexer's choice magnifies any rounding in the layers before it, so such a model keeps fp32 activations.
  bool has_indexer() const { return model_has_indexer || std::ranges::any_of(operations, is_any<op::ChooseRows>); }

  /// All that run on tokens.
  std::array<std::span<const Operation>, 2> passes() const { return {draft, operations}; }
};

}  // namespace quire
