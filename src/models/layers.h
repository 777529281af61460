#pragma once

#include <functional>
#include <string>

#include "models/decoder.h"
#include "models/recorder.h"

namespace quire {

/// The parts that families build a decoder layer from. Tensor names are relative to the layer.
struct Layer {
  Recorder& recorder;
  const Decoder& decoder;
  int index;
  std::string prefix;  ///< Such as "model.layers.3."
  BufferId hidden;     ///< The residual stream.

  /// Gives a buffer that lasts until the next norm.
  BufferId norm(const std::string& name, BufferId in) const;

  /// Each writes its result to `out`, or adds it there if `out` is the residual stream.
  void attention(BufferId in, BufferId out) const;
  void mlp(BufferId in, BufferId out) const;
};

/// The usual layer: attention and then an MLP, each on a norm of the residual stream and added back to it.
void pre_norm_layer(const Layer& layer);

/// Embedding, `record_layer` for each layer, the final norm and the output matrix.
Model stack(Decoder decoder, std::function<void(const Layer&)> record_layer);

}  // namespace quire
