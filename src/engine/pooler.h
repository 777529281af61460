#pragma once

#include <span>
#include <vector>

#include "models/pooling.h"

namespace quire {

/// Makes one text's embedding, or a reranker's logit, of its last hidden states. The result is the same however those
/// were divided among steps.
class Pooler {
 public:
  /// `pooling` and `head` must outlive it. `width` is that of a hidden state.
  Pooler(const Pooling& pooling, std::span<const HeadLayer> head, int width)
      : pooling_(pooling), head_(head), width_(width) {}

  /// Takes the next states that count: [rows][`padded_width`]. The first is that of the token at `first`.
  void add(std::span<const float> rows, int first);

  std::vector<float> result() const;

 private:
  const Pooling& pooling_;
  std::span<const HeadLayer> head_;
  int width_;
  std::vector<double> pooled_;  ///< Empty until the first state, since many texts may wait.
  double weight_ = 0;
};

/// Scales a vector to the length 1, unless it is zero.
void normalize(std::span<float> vector);

}  // namespace quire
