#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "base/index.h"

namespace quire {

using BufferId = Index<struct BufferIdTag>;
using MatrixId = Index<struct MatrixIdTag>;
using VectorId = Index<struct VectorIdTag>;

/// Activations in fp32, which live for one step.
struct Buffer {
  enum class Rows { tokens, outputs };  ///< One row for each token of the batch, or for each that needs logits.
  int width = 0;
  Rows rows = Rows::tokens;
};

/// Some columns of a buffer.
struct View {
  BufferId buffer;
  int offset = 0;
  int width = 0;
};

/// How a gate and its `up` partner combine.
struct Gating {
  enum class Kind {
    silu,       ///< silu(gate) * up
    gelu_tanh,  ///< gelu(gate) * up
    clamped,    ///< gate * sigmoid(1.702 * gate) * (up + 1), with the gate at most `limit` and up within it.
  };
  Kind kind = Kind::silu;
  float limit = 0;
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
  View in;
  VectorId weight;
  float epsilon = 0;
  View out;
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

/// out += in
struct Add {
  BufferId in;
  BufferId out;
};

/// Rotates each head by one of the step's rotary tables, pairing its two halves. May work in place.
struct Rotate {
  View in;
  int head_dim = 0;
  int table = 0;
  View out;
};

/// Writes each token's keys and values to its slot.
struct StoreKv {
  int layer = 0;
  View keys;
  View values;
};

/// Attention over the stored keys within the layer's reach, the current chunk's included.
struct Attend {
  int layer = 0;
  View queries;
  std::optional<View> pinned_queries;  ///< For the pinned keys. Required under a bound.
  float scale = 1;
  std::optional<VectorId> sinks;  ///< For each head, a score that takes its share of the softmax and adds no value.
  BufferId out;
};

/// Sends each row to the `chosen` experts with the highest scores (the first of equals), and adds their outputs to
/// `out`, best first, weighted by the softmax of their scores.
struct Experts {
  struct Expert {
    MatrixId gate;
    MatrixId up;
    MatrixId down;
  };
  BufferId in;
  BufferId scores;
  int chosen = 0;
  int inner = 0;  ///< Rows of each `gate`.
  std::vector<Expert> experts;
  Gating gating;
  BufferId out;
};

/// Copies the rows that need logits.
struct SelectOutputs {
  BufferId in;
  BufferId out;
};

}  // namespace op

using Operation = std::variant<op::Embed, op::Norm, op::MatMul, op::GatedMatMul, op::Add, op::Rotate, op::StoreKv,
                               op::Attend, op::Experts, op::SelectOutputs>;

/// A model's forward pass, recorded once and run for every step.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Operation> operations;
  BufferId logits;  ///< This buffer is the step's output.
};

}  // namespace quire
