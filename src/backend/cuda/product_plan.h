#pragma once

#include <span>
#include <vector>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/products.h"
#include "backend/cuda/operand_planner.h"

namespace quire::cuda {

/// The launches of one product, which is one matrix, or one for each head or expert. That is a single launch, unless
/// integers are mixed with floats, gates are cut differently from their partners, or experts have several bands.
class ProductPlan {
 public:
  enum class Of { heads, experts };  ///< A plain matrix is one head.

  struct Matrices {
    Of of = Of::heads;
    std::vector<MatrixId> weights;
    std::vector<MatrixId> gates;  ///< One for each of those, or none. They may be those themselves.
    Gating gating;
    bool accumulate = false;
  };

  ProductPlan(CompileContext& context, const Matrices& matrices);

  /// Of a head's weights, or an expert's, on average.
  std::size_t bytes_each() const { return bytes_each_; }

  void run(const Recording& step, const Rows& in, const OperandSource& source, const Rows& out,
           const ExpertJobs& jobs = {}) const;

 private:
  struct Pass {
    Product product;
    int weight_rows = 0;  ///< Of all its bands and their gates.
  };

  bool can_fuse_gates(const Weights& weights, const Matrices& matrices) const;
  void add_passes(Weights& weights, std::span<const MatrixId> matrices, std::span<const MatrixId> gates,
                  const Product& kind);
  void add_pass(Weights& weights, const std::vector<ProductBand>& bands, Product product);
  void launch(Stream stream, const Product& product, int weight_rows) const;

  Of of_;
  int heads_;
  Numerics numerics_;
  int multiprocessors_;
  std::size_t bytes_each_ = 0;
  std::vector<Pass> passes_;
};

}  // namespace quire::cuda
