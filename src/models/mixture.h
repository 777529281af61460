#pragma once

#include <string>
#include <vector>

#include "models/layers.h"

namespace quire {

inline constexpr int kMostExperts = 4096;

/// A mixture of experts.
struct MoeConfig {
  int count = 0;
  int inner = 0;
  Routing routing;
  MlpNames names;
  int width = 0;  ///< Of an expert's input and output. 0 for the residual stream's.
};

/// Scores the experts with these rows. A small error in a score can change the expert, so `--quantize` spares them.
BufferId record_router(const Layer& layer, BufferId in, const std::vector<Projection>& rows);

/// The experts of `module`, such as "mlp.", however they are stored: one by one, stacked, or stacked with each
/// expert's gate and up fused, and then perhaps transposed.
std::vector<op::Experts::Expert> load_experts(const Layer& layer, const std::string& module, const MoeConfig& mixture,
                                              bool bias = false);

/// Writes the experts' sum to `out`, or adds it there if `out` is the residual stream.
struct ExpertBuffers {
  BufferId in;
  BufferId scores;  ///< Its first columns are the scores.
  BufferId out;
};
void record_experts(const Layer& layer, const MoeConfig& mixture, std::vector<op::Experts::Expert> experts,
                    const ExpertBuffers& buffers);

}  // namespace quire
