// The part of Compiler for matrix products, experts among them.

#include <algorithm>

#include "backend/vulkan/compiler.h"
#include "base/error.h"

namespace quire::vulkan {
namespace {

/// The tokens and the rows of weights that a workgroup has, in each kernel.
constexpr std::array kTileTokens{1, 4, 64};
constexpr std::array kTileRows{kPanelRows, kPanelRows, 2 * kPanelRows};

/// To read and unpack one weight.
constexpr Work kUnpackWork = 8;

/// How a product's tokens are shared out.
struct Tiling {
  int kernel = 0;
  int tiles = 0;
};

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
  VkDeviceAddress coded_inputs = 0;
  VkDeviceAddress pieces = 0;
  VkDeviceAddress tiles = 0;
  VkDeviceAddress visits = 0;
  int visits_per_input = 1;
  int tokens = 0;
  int rows = 0;
  int panel_bytes = 0;
  int heads = 1;
  int input_step = 0;
  int output_step = 0;
  Result result = store;
  Gating gating;
};

struct QuantizeArguments {
  Rows inputs;
  VkDeviceAddress outputs;
  int runs;
  int run_step;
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

/// One matrix, or one for each head or expert; and perhaps the gates that go with them.
class Compiler::Product {
 public:
  /// A token goes through `visited` of the matrices. A matrix may be its own gate.
  Product(Compiler& compiler, std::span<const MatrixId> matrices, std::size_t visited,
          std::span<const MatrixId> gates = {})
      : passes_(build(compiler, matrices, visited)) {
    if (!gates.empty() && !std::ranges::equal(gates, matrices)) gate_passes_ = build(compiler, gates, visited);
    if (!gates.empty()) gated_result_ = gate_passes_.empty() ? ProductArguments::own_gate : ProductArguments::gate;
    const auto is_coded = [](const Built& built) { return built.pass.is_coded; };
    if (std::ranges::any_of(passes_, is_coded) || std::ranges::any_of(gate_passes_, is_coded)) {
      quantize_ = compiler.parts_.pipelines.get("quantize");
    }
  }

  /// For experts, each of the step's `rows` has `runs` consecutive rows of the inputs.
  void run(const Recording& step, const ProductArguments& arguments, const Tiling& tiling, int rows, int runs) const {
    const Rows& inputs = arguments.inputs;
    quantize(step, {inputs.data, inputs.stride * runs, inputs.width}, rows, runs, inputs.stride);
    multiply(step, arguments, tiling);
  }

  void run(const Recording& step, const ProductArguments& arguments) const {
    quantize(step, arguments.inputs, arguments.tokens, arguments.heads, arguments.input_step);
    const int kernel = choose_kernel(arguments.tokens);
    multiply(step, arguments, {kernel, divide_up(arguments.tokens, kTileTokens[kernel])});
  }

 private:
  struct Built {
    Weights::Pass pass;
    std::array<VkPipeline, kTileTokens.size()> kernels;
  };

  static std::vector<Built> build(Compiler& compiler, std::span<const MatrixId> matrices, std::size_t visited) {
    Pipelines& pipelines = compiler.parts_.pipelines;
    std::vector<Built> all;
    for (const Weights::Pass& pass : compiler.parts_.weights.passes(matrices)) {
      const auto few = [&](int tokens) {
        Pipelines::Constants constants = pass.constants;
        constants.push_back(tokens);
        return pipelines.get(pass.is_coded ? "coded_product_few" : "float_product_few", constants);
      };
      VkPipeline many = pipelines.get(pass.is_coded ? "coded_product_many" : "float_product_many", pass.constants);
      all.push_back({pass, {few(kTileTokens[0]), few(kTileTokens[1]), many}});
    }
    compiler.token_weight_bytes_ += visited * compiler.parts_.weights.shape(matrices.front()).bytes();
    return all;
  }

  void quantize(const Recording& step, const Rows& inputs, int rows, int runs, int run_step) const {
    if (quantize_ == nullptr) return;
    step.run(quantize_, QuantizeArguments{inputs, step.at(Scratch::quantized), runs, run_step},
             {divide_up(runs * divide_up(inputs.width, kBlockColumns), 64), rows});
  }

  void multiply(const Recording& step, ProductArguments arguments, const Tiling& tiling) const {
    arguments.coded_inputs = step.at(Scratch::quantized);
    if (!gate_passes_.empty()) run_passes(step, gate_passes_, arguments, tiling);
    arguments.result = gated_result_.value_or(arguments.result);
    run_passes(step, passes_, arguments, tiling);
  }

  /// They write different columns, so they need no barrier between them.
  static void run_passes(const Recording& step, std::span<const Built> passes, ProductArguments arguments,
                         const Tiling& tiling) {
    const Rows outputs = arguments.outputs;
    const int rows = kTileRows[tiling.kernel];
    for (const auto& [pass, kernels] : passes) {
      arguments.outputs = outputs.columns(pass.first_row, pass.rows);
      arguments.pieces = pass.pieces;
      arguments.rows = pass.rows;
      arguments.panel_bytes = pass.panel_bytes;
      const Work per_weight = kUnpackWork + kTileTokens[tiling.kernel] * (pass.is_coded ? 0.5 : 2);
      step.dispatch(
          kernels[tiling.kernel], arguments,
          {divide_up(pass.rows, rows), tiling.tiles, arguments.heads, per_weight * rows * arguments.inputs.width});
    }
    step.commands.barrier();
  }

  std::vector<Built> passes_;
  std::vector<Built> gate_passes_;
  std::optional<ProductArguments::Result> gated_result_;
  VkPipeline quantize_ = nullptr;  ///< If any weights are integers.
};

Command Compiler::command(const op::MatMul& product) {
  return [product, matrix = Product(*this, {&product.weight, 1}, 1)](const Recording& step) {
    matrix.run(step, {.inputs = step.rows(product.in),
                      .outputs = step.rows(product.out),
                      .tokens = step.count(product.out),
                      .result = product.accumulate ? ProductArguments::add : ProductArguments::store});
  };
}

Command Compiler::command(const op::GatedMatMul& product) {
  return [product, pair = Product(*this, {&product.up, 1}, 1, {&product.gate, 1})](const Recording& step) {
    pair.run(step, {.inputs = step.rows(product.in),
                    .outputs = step.rows(product.out),
                    .tokens = step.count(product.out),
                    .gating = product.gating});
  };
}

Command Compiler::command(const op::HeadMatMul& product) {
  const int heads = static_cast<int>(product.weights.size());
  return [in = product.in, out = product.out, heads,
          matrices = Product(*this, product.weights, heads)](const Recording& step) {
    const Rows outputs = step.rows(out);
    matrices.run(step, {.inputs = step.rows(in).columns(0, in.width / heads),
                        .outputs = outputs,
                        .tokens = step.count(out),
                        .heads = heads,
                        .input_step = in.width / heads,
                        .output_step = outputs.width / heads});
  };
}

Command Compiler::command(const op::Experts& experts) {
  const Routing routing = experts.routing;
  const int count = static_cast<int>(experts.experts.size());
  if (count > kMostRoutedExperts) {
    fail(ErrorKind::bad_setting, "a layer has {} experts, but on Vulkan the limit is {}; use --device cpu", count,
         kMostRoutedExperts);
  }
  using Expert = op::Experts::Expert;
  const auto all = [&](MatrixId Expert::* which) {
    std::vector<MatrixId> matrices(count);
    std::ranges::transform(experts.experts, matrices.begin(), which);
    return matrices;
  };
  const VkDeviceAddress in_orders = keep_orders(parts_.weights, experts, &Expert::in_order);
  const VkDeviceAddress inner_orders = keep_orders(parts_.weights, experts, &Expert::inner_order);
  VkPipeline reorder = in_orders != 0 || inner_orders != 0 ? parts_.pipelines.get("experts_reorder") : nullptr;

  const Pipelines::Constants constants{static_cast<std::uint32_t>(count)};
  return [experts, routing, count, in_orders, inner_orders, reorder,
          up = Product(*this, all(&Expert::up), routing.chosen, all(&Expert::gate)),
          down = Product(*this, all(&Expert::down), routing.chosen),
          route = parts_.pipelines.get("experts_route", constants),
          sort = parts_.pipelines.get("experts_sort", constants), sum = parts_.pipelines.get("experts_sum"),
          biases = parts_.weights.address(routing.bias),
          scales = parts_.weights.address(routing.scales)](const Recording& step) {
    const int rows = step.count(experts.out);
    step.run(route,
             RouteArguments{step.rows(experts.scores), step.at(Scratch::experts), step.at(Scratch::expert_weights),
                            biases, scales, routing.chosen, routing.scoring == Routing::Scoring::sigmoid,
                            routing.normalized, routing.groups, routing.chosen_groups},
             {.x = rows, .each = 8.0 * count * (count + 64)});

    // The host does not learn the routes, so it allows for as many tiles as there could be.
    const int visits = rows * routing.chosen;
    const int kernel = choose_kernel(divide_up(visits, count));
    const int tiles = std::min(visits, visits / kTileTokens[kernel] + count);
    step.run(sort,
             SortArguments{step.at(Scratch::experts), step.at(Scratch::visits), step.at(Scratch::tiles), visits, tiles,
                           kTileTokens[kernel]},
             {.each = 1024.0 * count + 64.0 * visits});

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
    const int visits_per_input = in_orders == 0 ? routing.chosen : 1;
    up.run(step,
           {.inputs = in_order(in_orders, step.rows(experts.in), routing.chosen),
            .outputs = inner,
            .tiles = step.at(Scratch::tiles),
            .visits = step.at(Scratch::visits),
            .visits_per_input = visits_per_input,
            .gating = experts.gating},
           {kernel, tiles}, rows, routing.chosen / visits_per_input);
    down.run(step,
             {.inputs = in_order(inner_orders, inner, 1),
              .outputs = results,
              .tiles = step.at(Scratch::tiles),
              .visits = step.at(Scratch::visits)},
             {kernel, tiles}, rows, routing.chosen);
    step.run(sum, SumArguments{results, outputs, step.at(Scratch::expert_weights), routing.chosen, experts.accumulate},
             outputs.elements(rows));
  };
}

}  // namespace quire::vulkan
