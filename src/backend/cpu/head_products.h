#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "backend/cpu/products.h"

namespace quire::cpu {

/// Multiplies each head by a matrix of its own, by regrouping the rows head by head.
class HeadProducts {
 public:
  HeadProducts(ThreadPool& threads, Products& products) : threads_(threads), products_(products) {}

  void run(std::span<const MatrixId> weights, const Rows& in, const Rows& out) {
    const int heads = static_cast<int>(weights.size());
    const Rows inputs = Rows::in(inputs_, heads * in.count, in.width / heads);
    const Rows results = Rows::in(results_, inputs.count, out.width / heads);
    threads_.for_each(inputs.count, inputs.grain(), [&](int at) {
      float* end = std::copy_n(in[at % in.count] + at / in.count * inputs.width, inputs.width, inputs[at]);
      std::fill(end, inputs[at] + inputs.stride, 0.0F);
    });
    jobs_.clear();
    for (int head = 0; head < heads; ++head) jobs_.push_back({weights[head], {}, head * in.count, in.count});
    products_.multiply(jobs_, inputs, results, {});
    threads_.for_each(results.count, results.grain(), [&](int at) {
      std::copy_n(results[at], results.width, out[at % in.count] + at / in.count * results.width);
    });
  }

 private:
  ThreadPool& threads_;
  Products& products_;
  std::vector<Products::Job> jobs_;
  std::vector<float> inputs_;
  std::vector<float> results_;
};

}  // namespace quire::cpu
