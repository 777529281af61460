#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cuda/compile_context.h"
#include "backend/cuda/kernels/products.h"

namespace quire::cuda {

/// Which forms of their activations some products read, beside the floats.
struct OperandNeeds {
  bool codes = false;
  bool halves = false;

  bool any() const { return codes || halves; }
  void add(const Matrix& matrix, Numerics numerics);
};

/// The launches of one product, which is one matrix, or one for each head or expert. That is a single launch, unless
/// integers are mixed with floats, gates are cut differently from their partners, or experts have several bands.
class ProductPlan {
 public:
  enum class Of { heads, experts };  ///< A plain matrix is one head.

  struct Matrices {
    Of of = Of::heads;
    std::vector<MatrixId> weights;
    std::vector<MatrixId> gates;  ///< One for each of those, or none.
    Gating gating;
    bool accumulate = false;
  };

  /// What differs from step to step. See Product.
  struct Run {
    Rows in;
    Operands operands;
    Rows out;
    int tokens = 0;
    const ExpertJob* jobs = nullptr;
    int job_count = 1;
    const int* visits = nullptr;
    int visits_per_row = 1;
  };

  ProductPlan(CompileContext& context, const Matrices& matrices);

  OperandNeeds needs() const { return needs_; }
  ProductInput input(const Rows& in) const { return {in.data, in.stride, in.width / heads_, heads_}; }

  /// Of a head's weights, or an expert's, on average.
  std::size_t bytes_each() const { return bytes_each_; }

  void run(Stream stream, const Run& run) const;

 private:
  struct Pass {
    Product product;
    int weight_rows = 0;  ///< That one token, or one job, is multiplied by.
  };

  bool can_fuse_gates(const Weights& weights, const Matrices& matrices) const;
  void add_passes(Weights& weights, std::span<const MatrixId> matrices, std::span<const MatrixId> gates, const Product& kind);
  void add_pass(Weights& weights, const std::vector<ProductBand>& bands, Product product);
  void launch(Stream stream, const Product& product, int weight_rows) const;

  Of of_;
  int heads_;
  Numerics numerics_;
  int multiprocessors_;
  OperandNeeds needs_;
  std::size_t bytes_each_ = 0;
  std::vector<Pass> passes_;
};

}  // namespace quire::cuda
