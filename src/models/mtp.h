#pragma once

#include <optional>
#include <string>

#include "models/layers.h"

// Multi-token prediction. One more layer of the family's kind takes the model's last hidden state at a token and the
// embedding of the next, and predicts the token after that. It shares the model's embedding and output matrix.

namespace quire {

/// Where a checkpoint keeps the layer.
struct MtpNames {
  std::string layer;  ///< A prefix. The others are modules.
  std::string embedding_norm;
  std::string hidden_norm;
  std::string projection;
  std::string final_norm;

  /// `body` is what the model's own tensors start with. None if the checkpoint has no such layer.
  static std::optional<MtpNames> find(const Weights& weights, const std::string& body, int layer_count);
};

/// What the layer shares with its model.
struct MtpParts {
  MatrixId embedding;
  MatrixId output;
  BufferId model_hidden;  ///< After the final norm.
  BufferId logits;
};

/// Records it as the program's draft. `whole` has no prefix, and its decoder has the layer's memory after the model's.
void record_mtp(const Layer& whole, const MtpNames& names, const MtpParts& parts, const RecordLayer& record_layer);

}  // namespace quire
