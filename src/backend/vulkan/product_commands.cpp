// The part of Compiler for matrix products, experts among them.

#include <algorithm>

#include "backend/vulkan/compiler.h"
#include "base/error.h"

namespace quire::vulkan {
namespace {

/// The tokens that a workgroup has, in each kernel.
constexpr std::array kTileTokens{1, 4, 64};

/// experts_route.comp keeps four words for each in shared memory.
constexpr int kMostRoutedExperts = kSharedBytes / 16;

/// For so many tokens through one matrix. All kernels give the same bits.
int choose_kernel(int tokens) {
  return tokens <= 1 ? 0 : tokens <= 16 ? 1 : 2;
}

struct ProductArguments {
  enum Result { store, add, gate, own_gate };

  Rows inputs;
  Rows outputs;
  VkDeviceAddress pieces = 0;
  VkDeviceAddress tiles = 0;
  VkDeviceAddress visits = 0;
  int visits_per_input = 1;
  int tokens = 0;
  int rows = 0;
  int panel_bytes = 0;
  int input_step = 0;
  int output_step = 0;
  Result result = store;
  Gating gating;
};

struct RouteArguments {
  Rows scores;
  VkDeviceAddress experts;
  VkDeviceAddress weights;
  VkDeviceAddress biases;
  VkDeviceAddress scales;
  int chosen;
  VkBool32 is_sigmoid;
  VkBool32 is_normalized;
  int groups;
  int chosen_groups;
};

struct SortArguments {
  VkDeviceAddress experts;
  VkDeviceAddress visits;
  VkDeviceAddress tiles;
  int visit_count;
  int tile_count;
  int tile_tokens;
};

struct ReorderArguments {
  Rows inputs;
  Rows outputs;
  VkDeviceAddress experts;
  VkDeviceAddress orders;
  int chosen;
  int visits_per_input;
};

struct SumArguments {
  Rows results;
  Rows outputs;
  VkDeviceAddress weights;
  int chosen;
  VkBool32 accumulates;
};

/// The address of each expert's order, or 0 if they have none.
VkDeviceAddress keep_orders(Weights& weights, const op::Experts& experts,
                            std::optional<VectorId> op::Experts::Expert::* order) {
  if (!(experts.experts.front().*order)) return 0;
  std::vector<VkDeviceAddress> orders(experts.experts.size());
  std::ranges::transform(experts.experts, orders.begin(), [&](const auto& one) { return weights.address(one.*order); });
  return weights.keep(orders).address;
}

}  // namespace

/// One matrix, or one for each head or expert.
class Compiler::Product {
 public:
  /// A token goes through `visited` of the matrices.
  Product(Compiler& compiler, std::span<const MatrixId> matrices, std::size_t visited) {
    Pipelines& pipelines = compiler.parts_.pipelines;
    for (const Weights::Pass& pass : compiler.parts_.weights.passes(matrices)) {
      const auto few = [&](int tokens) {
        Pipelines::Constants constants = pass.constants;
        constants.push_back(tokens);
        return pipelines.get("product_few", constants);
      };
      passes_.push_back(
          {pass, {few(kTileTokens[0]), few(kTileTokens[1]), pipelines.get("product_many", pass.constants)}});
    }
    compiler.token_weight_bytes_ += visited * compiler.parts_.weights.shape(matrices.front()).bytes();
  }

  Product(Compiler& compiler, MatrixId matrix) : Product(compiler, {&matrix, 1}, 1) {}

  /// The passes write different columns, so they need no barrier between them.
  void run(const Recording& step, ProductArguments arguments, int kernel, int tiles, int heads) const {
    const Rows outputs = arguments.outputs;
    for (const auto& [pass, kernels] : passes_) {
      arguments.outputs = outputs.columns(pass.first_row, pass.rows);
      arguments.pieces = pass.pieces;
      arguments.rows = pass.rows;
      arguments.panel_bytes = pass.panel_bytes;
      step.pipelines.dispatch(step.buffer, kernels[kernel], arguments,
                              {divide_up(pass.rows, kernel == 2 ? 2 * kPanelRows : kPanelRows), tiles, heads});
    }
    step.commands.barrier();
  }

  void run(const Recording& step, const ProductArguments& arguments, int heads = 1) const {
    const int kernel = choose_kernel(arguments.tokens);
    run(step, arguments, kernel, divide_up(arguments.tokens, kTileTokens[kernel]), heads);
  }

 private:
  std::vector<std::pair<Weights::Pass, std::array<VkPipeline, kTileTokens.size()>>> passes_;
};

Command Compiler::command(const op::MatMul& product) {
  return [product, matrix = Product(*this, product.weight)](const Recording& step) {
    matrix.run(step, {.inputs = step.rows(product.in),
                      .outputs = step.rows(product.out),
                      .tokens = step.count(product.out),
                      .result = product.accumulate ? ProductArguments::add : ProductArguments::store});
  };
}

Command Compiler::command(const op::GatedMatMul& product) {
  std::optional<Product> gate;
  if (product.gate != product.up) gate.emplace(*this, product.gate);
  return [product, gate, up = Product(*this, product.up)](const Recording& step) {
    ProductArguments arguments{.inputs = step.rows(product.in),
                               .outputs = step.rows(product.out),
                               .tokens = step.count(product.out),
                               .gating = product.gating};
    if (gate) gate->run(step, arguments);
    arguments.result = gate ? ProductArguments::gate : ProductArguments::own_gate;
    up.run(step, arguments);
  };
}

Command Compiler::command(const op::HeadMatMul& product) {
  const int heads = static_cast<int>(product.weights.size());
  return [in = product.in, out = product.out, heads,
          matrices = Product(*this, product.weights, heads)](const Recording& step) {
    const Rows outputs = step.rows(out);
    matrices.run(step,
                 {.inputs = step.rows(in).columns(0, in.width / heads),
                  .outputs = outputs,
                  .tokens = step.count(out),
                  .input_step = in.width / heads,
                  .output_step = outputs.width / heads},
                 heads);
  };
}

Command Compiler::command(const op::Experts& experts) {
  const Routing routing = experts.routing;
  const int count = static_cast<int>(experts.experts.size());
  if (count > kMostRoutedExperts) {
    fail(ErrorKind::bad_setting, "a layer has {} experts, but on Vulkan the limit is {}; use --device cpu", count,
         kMostRoutedExperts);
  }
  const auto product_of = [&](MatrixId op::Experts::Expert::* which) {
    std::vector<MatrixId> matrices(count);
    std::ranges::transform(experts.experts, matrices.begin(), which);
    return Product(*this, matrices, routing.chosen);
  };
  std::optional<Product> gate;
  if (std::ranges::any_of(experts.experts, [](const auto& expert) { return expert.gate != expert.up; })) {
    gate = product_of(&op::Experts::Expert::gate);
  }

  const VkDeviceAddress in_orders = keep_orders(parts_.weights, experts, &op::Experts::Expert::in_order);
  const VkDeviceAddress inner_orders = keep_orders(parts_.weights, experts, &op::Experts::Expert::inner_order);
  VkPipeline reorder = in_orders != 0 || inner_orders != 0 ? parts_.pipelines.get("experts_reorder") : nullptr;

  const Pipelines::Constants constants{static_cast<std::uint32_t>(count)};
  return [experts, routing, count, in_orders, inner_orders, reorder, gate, up = product_of(&op::Experts::Expert::up),
          down = product_of(&op::Experts::Expert::down), route = parts_.pipelines.get("experts_route", constants),
          sort = parts_.pipelines.get("experts_sort", constants), sum = parts_.pipelines.get("experts_sum"),
          biases = parts_.weights.address(routing.bias),
          scales = parts_.weights.address(routing.scales)](const Recording& step) {
    const int rows = step.count(experts.out);
    step.run(route,
             RouteArguments{step.rows(experts.scores), step.at(Scratch::experts), step.at(Scratch::expert_weights),
                            biases, scales, routing.chosen, routing.scoring == Routing::Scoring::sigmoid,
                            routing.normalized, routing.groups, routing.chosen_groups},
             {rows});

    // The host does not learn the routes, so it allows for as many tiles as there could be.
    const int visits = rows * routing.chosen;
    const int kernel = choose_kernel(divide_up(visits, count));
    const int tiles = std::min(visits, visits / kTileTokens[kernel] + count);
    step.run(sort,
             SortArguments{step.at(Scratch::experts), step.at(Scratch::visits), step.at(Scratch::tiles), visits, tiles,
                           kTileTokens[kernel]},
             {});

    const auto in_order = [&](VkDeviceAddress orders, const Rows& from, int visits_per_input) {
      if (orders == 0) return from;
      const Rows to = Rows::padded(step.at(Scratch::expert_reordered), from.width);
      step.run(reorder, ReorderArguments{from, to, step.at(Scratch::experts), orders, routing.chosen, visits_per_input},
               to.elements(rows));
      return to;
    };
    const Rows outputs = step.rows(experts.out);
    const Rows inner = Rows::padded(step.at(Scratch::expert_inner), experts.inner);
    const Rows results = Rows::padded(step.at(Scratch::expert_results), outputs.width);
    ProductArguments arguments{.inputs = in_order(in_orders, step.rows(experts.in), routing.chosen),
                               .outputs = inner,
                               .tiles = step.at(Scratch::tiles),
                               .visits = step.at(Scratch::visits),
                               .visits_per_input = in_orders == 0 ? routing.chosen : 1,
                               .gating = experts.gating};
    if (gate) gate->run(step, arguments, kernel, tiles, 1);
    arguments.result = gate ? ProductArguments::gate : ProductArguments::own_gate;
    up.run(step, arguments, kernel, tiles, 1);
    down.run(step,
             {.inputs = in_order(inner_orders, inner, 1),
              .outputs = results,
              .tiles = arguments.tiles,
              .visits = arguments.visits},
             kernel, tiles, 1);
    step.run(sum, SumArguments{results, outputs, step.at(Scratch::expert_weights), routing.chosen, experts.accumulate},
             outputs.elements(rows));
  };
}

}  // namespace quire::vulkan
