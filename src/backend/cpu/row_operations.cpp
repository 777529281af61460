#include "backend/cpu/row_operations.h"

#include <algorithm>

namespace quire::cpu {

void RowOperations::run(const op::Norm& norm) const {
  const Rows in = rows(norm.in);
  const std::span<const float> weight = vector(norm.weight);
  const int width = static_cast<int>(weight.size());
  for_each_row(threads_, rows(norm.out), [&](int row, float* out) {
    for (int at = 0; at < in.width; at += width) {
      kernels_.normalize(in[row] + at, weight.data(), width, norm.epsilon, out + at);
    }
  });
}

void RowOperations::run(const op::LayerNorm& norm) const {
  const Rows in = rows(norm.in);
  for_each_row(threads_, rows(norm.out), [&](int row, float* out) {
    kernels_.layer_norm(in[row], vector(norm.weight).data(), vector(norm.bias).data(), in.width, norm.epsilon, out);
  });
}

void RowOperations::run(const op::Gather& gather) const {
  const Rows in = rows(gather.in);
  const std::span<const float> order = vector(gather.order);
  for_each_row(threads_, rows(gather.out), [&](int row, float* out) {
    std::ranges::transform(order, out, [from = in[row]](float column) { return from[static_cast<int>(column)]; });
  });
}

void RowOperations::run(const op::Multiply& multiply) const {
  const Rows gate = rows(multiply.gate);
  const Rows values = rows(multiply.values);
  for_each_row(threads_, rows(multiply.out), [&](int row, float* out) {
    if (gate.width == values.width)
      return kernels_.activate(gate[row], multiply.activation, values[row], gate.width, out);
    float factor = 0;
    kernels_.activate(gate[row], multiply.activation, nullptr, 1, &factor);
    for (int column = 0; column < values.width; ++column) out[column] = values[row][column] * factor;
  });
}

void RowOperations::run(const op::Activate& activate) const {
  const Rows all = rows(activate.values);
  for_each_row(threads_, all, [&](int /*row*/, float* values) {
    kernels_.activate(values, activate.activation, nullptr, all.width, values);
  });
}

void RowOperations::run(const op::Scale& scale) const {
  const Rows all = rows(scale.values);
  for_each_row(threads_, all, [&](int /*row*/, float* values) {
    for (int column = 0; column < all.width; ++column) values[column] *= scale.factor;
  });
}

void RowOperations::run(const op::SoftCap& cap) const {
  const Rows all = rows(cap.values);
  for_each_row(threads_, all, [&](int /*row*/, float* values) { kernels_.soft_cap(values, cap.cap, all.width); });
}

void RowOperations::run(const op::Clamp& clamp) const {
  const Rows in = rows(clamp.in);
  for_each_row(threads_, rows(clamp.out), [&](int row, float* out) {
    std::transform(in[row], in[row] + in.width, out, [least = clamp.least, most = clamp.most](float value) {
      return std::min(std::max(value, least), most);
    });
  });
}

void RowOperations::run(const op::Standardize& standardize) const {
  const Rows all = rows(standardize.values);
  const float* means = vector(standardize.means).data();
  const float* scales = vector(standardize.scales).data();
  for_each_row(threads_, all, [&](int /*row*/, float* values) {
    for (int column = 0; column < all.width; ++column)
      values[column] = (values[column] - means[column]) * scales[column];
  });
}

void RowOperations::run(const op::Add& add) const {
  const Rows in = rows(add.in);
  for_each_row(threads_, rows(add.out), [&](int row, float* out) { kernels_.add_scaled(in[row], 1, in.width, out); });
}

void RowOperations::run(const op::Rotate& rotate) const {
  const Rows in = rows(rotate.in);
  const std::vector<float>& table = step_.rotations[rotate.table];
  for_each_row(threads_, rows(rotate.out), [&](int row, float* out) {
    for (int at = 0; at < in.width; at += rotate.head_dim) {
      if (out != in[row]) std::copy_n(in[row] + at, rotate.head_dim, out + at);
      kernels_.rotate(in[row] + at, table.data() + row * rotate.rotary_dim, rotate.rotary_dim, out + at);
    }
  });
}

void RowOperations::run(const op::MergePatches& merge) const {
  const Rows in = rows(merge.in);
  const Rows merged = rows(merge.out);
  const int patches = merged.width / in.width;
  for_each_row(threads_, merged, [&](int row, float* out) {
    for (int patch = 0; patch < patches; ++patch)
      std::copy_n(in[row * patches + patch], in.width, out + patch * in.width);
  });
}

void RowOperations::run(const op::PoolPatches& pool) const {
  const Rows in = rows(pool.in);
  const Rows pooled = rows(pool.out);
  for_each_row(threads_, pooled, [&](int row, float* out) {
    const int patches = in.count / pooled.count;
    std::fill_n(out, in.width, 0);
    for (int patch = 0; patch < patches; ++patch) kernels_.add_scaled(in[row * patches + patch], 1, in.width, out);
    for (int column = 0; column < in.width; ++column) out[column] /= static_cast<float>(patches);
  });
}

void RowOperations::run(const op::SelectOutputs& select) const {
  const Rows in = rows(select.in);
  for_each_row(threads_, rows(select.out),
               [&](int row, float* out) { std::copy_n(in[step_.batch.output_rows[row]], in.width, out); });
}

}  // namespace quire::cpu
