#include "backend/cuda/product_plan.h"

#include <algorithm>

namespace quire::cuda {
namespace {

/// From so many on, the large tile's lighter traffic outweighs the multiprocessors that it may leave idle.
constexpr int kManyTokens = 192;

}  // namespace

ProductPlan::ProductPlan(CompileContext& context, const Matrices& matrices)
    : of_(matrices.of),
      heads_(of_ == Of::heads ? static_cast<int>(matrices.weights.size()) : 1),
      numerics_(context.program.has_indexer() ? Numerics::portable : context.numerics),
      multiprocessors_(context.device.multiprocessors) {
  Weights& weights = context.weights;
  const bool are_own_gates = matrices.gates == matrices.weights;
  for (const MatrixId id : matrices.weights) bytes_each_ += weights.matrix(id).bytes;
  for (const MatrixId id : matrices.gates) bytes_each_ += are_own_gates ? 0 : weights.matrix(id).bytes;
  bytes_each_ /= matrices.weights.size();

  using Result = Product::Result;
  if (matrices.gates.empty()) {
    add_passes(weights, matrices.weights, {}, {.result = matrices.accumulate ? Result::add : Result::store});
  } else if (are_own_gates) {
    add_passes(weights, matrices.weights, {}, {.result = Result::own_gate, .gating = matrices.gating});
  } else if (can_fuse_gates(weights, matrices)) {
    add_passes(weights, matrices.weights, matrices.gates, {.gated = true, .gating = matrices.gating});
  } else {
    add_passes(weights, matrices.gates, {}, {});
    add_passes(weights, matrices.weights, {}, {.result = Result::gate, .gating = matrices.gating});
  }
}

bool ProductPlan::can_fuse_gates(const Weights& weights, const Matrices& matrices) const {
  const auto alike = [&](const Band& up, const Band& gate) {
    return up.rows == gate.rows && up.form == gate.form && (numerics_ == Numerics::native || !up.has_floats());
  };
  return std::ranges::equal(matrices.weights, matrices.gates, [&](MatrixId up, MatrixId gate) {
    return std::ranges::equal(weights.matrix(up).bands, weights.matrix(gate).bands, alike);
  });
}

void ProductPlan::add_passes(Weights& weights, std::span<const MatrixId> matrices, std::span<const MatrixId> gates,
                             const Product& kind) {
  for (const bool floats : {false, true}) {
    // Heads have one list of all their bands. Experts have a list of their first bands, one of their second, and so on.
    std::vector<std::vector<ProductBand>> lists;
    for (int number = 0; number < std::ssize(matrices); ++number) {
      const Matrix& matrix = weights.matrix(matrices[number]);
      for (std::size_t index = 0, taken = 0; index < matrix.bands.size(); ++index) {
        if (matrix.bands[index].has_floats() != floats) continue;
        const Band gate = gates.empty() ? Band() : weights.matrix(gates[number]).bands[index];
        ProductBand band{matrix.bands[index], gate.strips, gate.bias};
        if (of_ == Of::experts) {
          if (taken == lists.size()) lists.emplace_back(matrices.size());
          lists[taken++][number] = band;
        } else {
          band.head = number;
          band.band.first_row += number * matrix.shape.rows;
          lists.resize(1);
          lists.front().push_back(band);
        }
      }
    }
    Product product = kind;
    product.floats = floats;
    for (const std::vector<ProductBand>& bands : lists) add_pass(weights, bands, product);
  }
}

void ProductPlan::add_pass(Weights& weights, const std::vector<ProductBand>& bands, Product product) {
  int all_rows = 0;
  for (const ProductBand& one : bands) {
    all_rows += one.band.rows;
    product.most_rows = std::max(product.most_rows, one.band.rows);
    product.most_tile_bytes = std::max<int>(product.most_tile_bytes, one.band.form.bytes);
  }
  product.bands = static_cast<int>(bands.size());
  if (product.bands <= Product::kOwnBands) {
    std::ranges::copy(bands, product.own_bands);
  } else {
    product.band_table = weights.keep(bands).data;
  }
  passes_.push_back({product, all_rows * (product.gated ? 2 : 1)});
}

void ProductPlan::run(const Recording& step, const Rows& in, const OperandSource& source, const Rows& out,
                      const ExpertJobs& jobs) const {
  const ProductInput input{in.data, in.count, in.stride, in.width / heads_, heads_};
  const Operands operands = source.prepare(step, input);
  for (const Pass& pass : passes_) {
    Product product = pass.product;
    product.jobs = jobs;
    product.tokens = of_ == Of::experts ? jobs.most_visits : in.count;
    product.in = input;
    product.operand = product.floats ? operands.halves : operands.codes;
    product.out = out.data;
    product.out_stride = out.stride;
    launch(step.stream, product, pass.weight_rows);
  }
}

/// The choice changes no bit. A larger tile does less work for each output, but may leave multiprocessors idle.
void ProductPlan::launch(Stream stream, const Product& product, int weight_rows) const {
  if (product.floats && numerics_ == Numerics::portable) return launch_chained_product(stream, product);
  const auto blocks = [&](int tile_rows, int tile_tokens) {
    return divide_up(weight_rows, tile_rows) * divide_up(product.tokens, tile_tokens);
  };
  const bool of_experts = of_ == Of::experts;
  if (product.tokens <= kLargeTileTokens / 2) {
    const bool narrow = !of_experts && blocks(kStripRows, kStreamedTokens) <= kStreamedBlocks * multiprocessors_;
    if (product.tokens <= kStreamedTokens || narrow) return launch_streamed_product(stream, product);
  } else if (product.most_tile_bytes <= kMostLargeTileBytes) {
    const bool fills = 4 * blocks(kLargeTileRows, kLargeTileTokens) >= 3 * multiprocessors_;
    if (of_experts || fills || product.tokens >= kManyTokens) return launch_large_tile_product(stream, product);
  }
  launch_small_tile_product(stream, product);
}

}  // namespace quire::cuda
