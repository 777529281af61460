// The part of Compiler for operations that work on each row alone, without a product.

#include <algorithm>
#include <array>

#include "backend/vulkan/compiler.h"

namespace quire::vulkan {

struct ElementWork {
  enum Kind { activate, multiply, add, soft_cap, select, merge, pool, gather, clamp, standardize };

  std::array<VkDeviceAddress, 2> vectors{};
  Kind kind = activate;
  Activation activation = Activation::none;
  float factor = 1;
  float least = 0;
  float most = 0;
  int patches = 0;
};

namespace {

struct ElementsArguments {
  Rows inputs;
  Rows others;
  Rows outputs;
  VkDeviceAddress sources;
  ElementWork work;
};

struct NormArguments {
  Rows inputs;
  Rows outputs;
  VkDeviceAddress weights;
  VkDeviceAddress biases;
  int width;
  float epsilon;
};

struct RotateArguments {
  Rows inputs;
  Rows outputs;
  Rows table;
  int head_dim;
};

struct LowRankArguments {
  Rows inputs;
  Rows outputs;
  VkDeviceAddress words;
  VkDeviceAddress adapters;
};

struct TableArguments {
  Rows outputs;
  VkDeviceAddress pieces;
  VkDeviceAddress tokens;
  VkDeviceAddress last_tokens;
  VkDeviceAddress blends;
  int first_row;
  int rows;
  int panel_bytes;
  float scale;
};

struct FeatureArguments {
  enum Kind { take, add, save };

  Rows features;
  Rows outputs;
  VkDeviceAddress pool;
  int first_row;
  int first_token;
  BlockList page;
  int set;
  int sets;
  Kind kind;
};

}  // namespace

std::vector<Command> Compiler::compile(const std::vector<Operation>& operations) {
  std::vector<Command> commands;
  commands.reserve(operations.size());
  for (const Operation& operation : operations) {
    commands.push_back(std::visit([this](const auto& one) { return command(one); }, operation));
  }
  return commands;
}

Command Compiler::elements(ColumnSlice inputs, ColumnSlice outputs, const ElementWork& work,
                           std::optional<ColumnSlice> others) {
  return [=, kernel = parts_.pipelines.get("elements")](const Recording& step) {
    const ElementsArguments arguments{step.rows(inputs), step.rows(others.value_or(outputs)), step.rows(outputs),
                                      step.tables.output_rows, work};
    step.run(kernel, arguments, arguments.outputs.elements(step.count(outputs.buffer)));
  };
}

Command Compiler::command(const op::LowRank& update) {
  return [update, kernel = parts_.pipelines.get("low_rank"), words = parts_.weights.address(update.weights),
          work = 16.0 * parts_.weights.size(update.weights)](const Recording& step) {
    if (step.tables.adapters == 0) return;
    step.run(kernel, LowRankArguments{step.rows(update.in), step.rows(update.out), words, step.tables.adapters},
             {.y = step.count(update.in), .each = work});
  };
}

Command Compiler::command(const op::Gather& gather) {
  return elements(whole(gather.in), gather.out,
                  {.vectors = {parts_.weights.address(gather.order)}, .kind = ElementWork::gather});
}

Command Compiler::command(const op::Multiply& multiply) {
  return elements(multiply.gate, multiply.out, {.kind = ElementWork::multiply, .activation = multiply.activation},
                  multiply.values);
}

Command Compiler::command(const op::Activate& activate) {
  return elements(whole(activate.values), whole(activate.values), {.activation = activate.activation});
}

Command Compiler::command(const op::Scale& scale) {
  return elements(whole(scale.values), whole(scale.values), {.factor = scale.factor});
}

Command Compiler::command(const op::SoftCap& cap) {
  return elements(whole(cap.values), whole(cap.values), {.kind = ElementWork::soft_cap, .factor = cap.cap});
}

Command Compiler::command(const op::Clamp& clamp) {
  return elements(clamp.in, clamp.out, {.kind = ElementWork::clamp, .least = clamp.least, .most = clamp.most});
}

Command Compiler::command(const op::Standardize& standardize) {
  const std::array vectors{parts_.weights.address(standardize.means), parts_.weights.address(standardize.scales)};
  return elements(whole(standardize.values), whole(standardize.values), {vectors, ElementWork::standardize});
}

Command Compiler::command(const op::Add& add) {
  return elements(whole(add.in), whole(add.out), {.kind = ElementWork::add});
}

Command Compiler::command(const op::SelectOutputs& select) {
  return elements(whole(select.in), whole(select.out), {.kind = ElementWork::select});
}

Command Compiler::command(const op::MergePatches& merge) {
  return elements(whole(merge.in), whole(merge.out), {.kind = ElementWork::merge});
}

Command Compiler::command(const op::PoolPatches& pool) {
  return elements(whole(pool.in), whole(pool.out),
                  {.kind = ElementWork::pool, .patches = parts_.program.encoder->token_patches});
}

Command Compiler::norm(ColumnSlice in, ColumnSlice out, VectorId weight, std::optional<VectorId> bias, float epsilon) {
  const int width = parts_.weights.size(weight);
  const std::uint32_t side = width > 512 ? 16 : 8;
  return [=, kernel = parts_.pipelines.get("norm", {side * side, side}), weights = parts_.weights.address(weight),
          biases = parts_.weights.address(bias)](const Recording& step) {
    step.run(kernel, NormArguments{step.rows(in), step.rows(out), weights, biases, width, epsilon},
             {.x = in.width / width, .y = step.count(out.buffer), .each = 64.0 * width});
  };
}

Command Compiler::command(const op::Norm& rms) {
  return norm(rms.in, rms.out, rms.weight, std::nullopt, rms.epsilon);
}

Command Compiler::command(const op::LayerNorm& layer) {
  return norm(layer.in, layer.out, layer.weight, layer.bias, layer.epsilon);
}

Command Compiler::command(const op::Rotate& rotate) {
  return [rotate, kernel = parts_.pipelines.get("rotate")](const Recording& step) {
    const Rows table{step.tables.rotations[rotate.table], rotate.rotary_dim, rotate.rotary_dim};
    const RotateArguments arguments{step.rows(rotate.in), step.rows(rotate.out), table, rotate.head_dim};
    step.run(kernel, arguments, arguments.inputs.elements(step.count(rotate.out.buffer)));
  };
}

/// Without a scale, the step's blends.
Command Compiler::table_rows(MatrixId table, BufferId out, std::optional<float> scale) {
  std::vector<std::pair<Weights::Pass, VkPipeline>> passes;
  for (const Weights::Pass& pass : parts_.weights.passes({&table, 1})) {
    passes.emplace_back(pass, parts_.pipelines.get("table_rows", pass.constants));
  }
  return [=](const Recording& step) {
    const Rows outputs = step.rows(out);
    for (const auto& [pass, kernel] : passes) {
      step.run(
          kernel,
          TableArguments{outputs, pass.pieces, step.tables.tokens, step.last_tokens, scale ? 0 : step.tables.blends,
                         pass.first_row, pass.rows, pass.panel_bytes, scale.value_or(1)},
          {divide_up(outputs.width, 4 * 64), step.count(out)});
    }
  };
}

Command Compiler::command(const op::Embed& embed) {
  return table_rows(embed.table, embed.out, embed.scale);
}

Command Compiler::command(const op::AddBlend& add) {
  return table_rows(add.table, add.out, std::nullopt);
}

/// Without `out`, the step's saves.
Command Compiler::features(int set, std::optional<BufferId> out, bool accumulate) {
  const std::vector<BufferId> sets = parts_.program.encoder->features;
  const auto kind = !out ? FeatureArguments::save : accumulate ? FeatureArguments::add : FeatureArguments::take;
  return [=, kernel = parts_.pipelines.get("features")](const Recording& step) {
    if (out ? step.batch.features.empty() : step.batch.saves.empty()) return;
    const auto move = [&](int rows, int first_row, int first_token, BlockList page) {
      const FeatureArguments arguments{step.all_rows(sets[set]),
                                       out ? step.rows(*out) : Rows(),
                                       step.pool.address(),
                                       first_row,
                                       first_token,
                                       page,
                                       set,
                                       static_cast<int>(sets.size()),
                                       kind};
      step.dispatch(kernel, arguments, arguments.features.elements(rows));
    };
    if (out) {
      for (const FeatureRun& run : step.batch.features)
        move(run.rows, run.first_row, run.first, run.page.value_or(BlockList(-1)));
    } else {
      for (const FeatureSave& save : step.batch.saves) move(save.count, save.first, 0, save.page);
    }
    step.commands.barrier();
  };
}

Command Compiler::command(const op::TakeFeatures& take) {
  return features(take.set, take.out, take.accumulate);
}

Command Compiler::compile_saves() {
  std::vector<Command> sets;
  for (int set = 0; parts_.program.encoder && set < std::ssize(parts_.program.encoder->features); ++set) {
    sets.push_back(features(set, std::nullopt, false));
  }
  return [sets](const Recording& step) {
    for (const Command& set : sets) set(step);
  };
}

}  // namespace quire::vulkan
