#include "backend/cuda/row_commands.h"

#include "backend/cuda/kernels/low_rank.h"
#include "backend/cuda/norm_group.h"
#include "base/error.h"

namespace quire::cuda {

std::optional<Fused> RowCompiler::fuse() const {
  const NormGroup group(context_);
  if (group.operations() == 0) return std::nullopt;
  return Fused{[group](const Recording& step) { group.launch(step); }, group.operations()};
}

Command RowCompiler::compile(const op::LowRank& update) const {
  return [update, words = context_.weights.vector(update.weights).data()](const Recording& step) {
    add_low_rank(step.stream, {step.arrays.batch, step.rows(update.in), words, step.rows(update.out)});
  };
}

Command RowCompiler::compile(const op::Gather& gather) const {
  return [gather, order = context_.weights.vector(gather.order).data()](const Recording& step) {
    gather_columns(step.stream, step.rows(gather.in), order, step.rows(gather.out));
  };
}

Command RowCompiler::compile(const op::Multiply& multiply) {
  return [multiply](const Recording& step) {
    multiply_rows(step.stream, step.rows(multiply.gate), multiply.activation, step.rows(multiply.values),
                  step.rows(multiply.out));
  };
}

Command RowCompiler::compile(const op::Activate& activate) {
  return [activate](const Recording& step) {
    activate_rows(step.stream, step.rows(activate.values), activate.activation);
  };
}

Command RowCompiler::compile(const op::Scale& scale) {
  return [scale](const Recording& step) { scale_rows(step.stream, step.rows(scale.values), scale.factor); };
}

Command RowCompiler::compile(const op::SoftCap& cap) {
  return [cap](const Recording& step) { soft_cap_rows(step.stream, step.rows(cap.values), cap.cap); };
}

Command RowCompiler::compile(const op::Clamp& clamp) {
  return [clamp](const Recording& step) {
    clamp_rows(step.stream, step.rows(clamp.in), clamp.least, clamp.most, step.rows(clamp.out));
  };
}

Command RowCompiler::compile(const op::Standardize& standardize) const {
  return [values = standardize.values, means = context_.weights.vector(standardize.means).data(),
          scales = context_.weights.vector(standardize.scales).data()](const Recording& step) {
    standardize_rows(step.stream, step.rows(values), means, scales);
  };
}

Command RowCompiler::compile(const op::Add& add) {
  return [add](const Recording& step) { add_rows(step.stream, step.rows(add.in), step.rows(add.out)); };
}

Command RowCompiler::compile(const op::Rotate& rotate) {
  return [rotate](const Recording& step) {
    rotate_rows(step.stream, step.rows(rotate.in), rotate.head_dim,
                {step.arrays.rotations[rotate.table], rotate.rotary_dim}, step.rows(rotate.out));
  };
}

Command RowCompiler::compile(const op::SelectOutputs& select) {
  return [select](const Recording& step) {
    select_rows(step.stream, step.rows(select.in), step.arrays.batch.output_rows.data, step.rows(select.out));
  };
}

Command RowCompiler::compile(const op::MergePatches& merge) {
  return [merge](const Recording& step) { merge_patches(step.stream, step.rows(merge.in), step.rows(merge.out)); };
}

Command RowCompiler::compile(const op::PoolPatches& pool) {
  return [pool](const Recording& step) { pool_patches(step.stream, step.rows(pool.in), step.rows(pool.out)); };
}

std::span<const BufferId> RowCompiler::feature_buffers() const {
  const std::optional<EncoderProgram>& encoder = context_.program.encoder;
  if (!encoder) panic("only a program with an encoder has features");
  return encoder->features;
}

FeatureSet RowCompiler::feature_set(int index) const {
  const std::span<const BufferId> sets = feature_buffers();
  return {context_.workspace.whole(sets[index]), context_.pool.view(), index, static_cast<int>(sets.size())};
}

Command RowCompiler::compile(const op::TakeFeatures& take) const {
  return [this, take](const Recording& step) {
    if (step.arrays.features.count == 0) return;
    take_features(step.stream, feature_set(take.set), step.arrays.features, take.accumulate, step.rows(take.out));
  };
}

Command RowCompiler::compile_saves() const {
  return [this](const Recording& step) {
    for (int set = 0; set < std::ssize(feature_buffers()); ++set) {
      save_features(step.stream, feature_set(set), step.arrays.saves);
    }
  };
}

}  // namespace quire::cuda
