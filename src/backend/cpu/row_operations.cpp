#include "backend/cpu/row_operations.h"

#include <algorithm>

namespace quire::cpu {

std::optional<Rows> RowOperations::rows_of(const Operation& operation) const {
  return std::visit(
      [this]<typename Kind>(const Kind& one) -> std::optional<Rows> {
        if constexpr (!RowOperation<Kind>) {
          return std::nullopt;
        } else if constexpr (requires { one.out; }) {
          return rows(one.out);
        } else {
          return rows(one.values);
        }
      },
      operation);
}

RowOperations::Chain RowOperations::chain(std::span<const Operation> operations) const {
  Chain chain;
  for (const Operation& operation : operations) {
    const std::optional<Rows> own = rows_of(operation);
    const bool reads_other_rows = is_any<op::MergePatches, op::PoolPatches, op::SelectOutputs>(operation);
    if (!own || (!chain.operations.empty() && (reads_other_rows || own->count != chain.rows))) break;
    chain = {operations.first(chain.operations.size() + 1), own->count, chain.columns + own->width};
  }
  return chain;
}

void RowOperations::run(const Chain& chain, int row) const {
  for (const Operation& operation : chain.operations) {
    std::visit(
        [&]<typename Kind>(const Kind& one) {
          if constexpr (RowOperation<Kind>) run(one, row);
        },
        operation);
  }
}

void RowOperations::run(const op::Norm& norm, int row) const {
  const float* in = rows(norm.in)[row];
  float* out = rows(norm.out)[row];
  const std::span<const float> weight = vector(norm.weight);
  const int width = static_cast<int>(weight.size());
  for (int at = 0; at < norm.in.width; at += width)
    kernels_.normalize(in + at, weight.data(), width, norm.epsilon, out + at);
}

void RowOperations::run(const op::LayerNorm& norm, int row) const {
  kernels_.layer_norm(rows(norm.in)[row], vector(norm.weight).data(), vector(norm.bias).data(), norm.in.width,
                      norm.epsilon, rows(norm.out)[row]);
}

void RowOperations::run(const op::Gather& gather, int row) const {
  std::ranges::transform(vector(gather.order), rows(gather.out)[row],
                         [from = rows(gather.in)[row]](float column) { return from[static_cast<int>(column)]; });
}

void RowOperations::run(const op::Multiply& multiply, int row) const {
  const float* gate = rows(multiply.gate)[row];
  const float* values = rows(multiply.values)[row];
  float* out = rows(multiply.out)[row];
  const int width = multiply.values.width;
  if (multiply.gate.width == width) return kernels_.activate(gate, multiply.activation, values, width, out);
  float factor = 0;
  kernels_.activate(gate, multiply.activation, nullptr, 1, &factor);
  for (int column = 0; column < width; ++column) out[column] = values[column] * factor;
}

void RowOperations::run(const op::Activate& activate, int row) const {
  const Rows all = rows(activate.values);
  kernels_.activate(all[row], activate.activation, nullptr, all.width, all[row]);
}

void RowOperations::run(const op::Scale& scale, int row) const {
  const Rows all = rows(scale.values);
  for (float& value : std::span(all[row], all.width)) value *= scale.factor;
}

void RowOperations::run(const op::SoftCap& cap, int row) const {
  const Rows all = rows(cap.values);
  kernels_.soft_cap(all[row], cap.cap, all.width);
}

void RowOperations::run(const op::Clamp& clamp, int row) const {
  const float* in = rows(clamp.in)[row];
  std::transform(in, in + clamp.in.width, rows(clamp.out)[row], [least = clamp.least, most = clamp.most](float value) {
    return std::min(std::max(value, least), most);
  });
}

void RowOperations::run(const op::Standardize& standardize, int row) const {
  const Rows all = rows(standardize.values);
  float* values = all[row];
  const float* means = vector(standardize.means).data();
  const float* scales = vector(standardize.scales).data();
  for (int column = 0; column < all.width; ++column) values[column] = (values[column] - means[column]) * scales[column];
}

void RowOperations::run(const op::Add& add, int row) const {
  const Rows in = rows(add.in);
  kernels_.add_scaled(in[row], 1, in.width, rows(add.out)[row]);
}

void RowOperations::run(const op::Rotate& rotate, int row) const {
  const float* in = rows(rotate.in)[row];
  float* out = rows(rotate.out)[row];
  const float* turns = step_.rotations[rotate.table].data() + row * rotate.rotary_dim;
  for (int at = 0; at < rotate.in.width; at += rotate.head_dim) {
    if (out != in) std::copy_n(in + at, rotate.head_dim, out + at);
    kernels_.rotate(in + at, turns, rotate.rotary_dim, out + at);
  }
}

void RowOperations::run(const op::StoreKv& store, int row) const {
  attention_.store({step_.batch, row}, store.layer, rows(store.keys)[row], rows(store.values)[row]);
}

void RowOperations::run(const op::MergePatches& merge, int row) const {
  const Rows in = rows(merge.in);
  const Rows merged = rows(merge.out);
  const int patches = merged.width / in.width;
  for (int patch = 0; patch < patches; ++patch) {
    std::copy_n(in[row * patches + patch], in.width, merged[row] + patch * in.width);
  }
}

void RowOperations::run(const op::PoolPatches& pool, int row) const {
  const Rows in = rows(pool.in);
  const Rows pooled = rows(pool.out);
  const int patches = in.count / pooled.count;
  float* out = pooled[row];
  std::fill_n(out, in.width, 0);
  for (int patch = 0; patch < patches; ++patch) kernels_.add_scaled(in[row * patches + patch], 1, in.width, out);
  for (int column = 0; column < in.width; ++column) out[column] /= static_cast<float>(patches);
}

void RowOperations::run(const op::SelectOutputs& select, int row) const {
  const Rows in = rows(select.in);
  std::copy_n(in[buffers_.has_only_outputs() ? row : step_.batch.output_rows[row]], in.width, rows(select.out)[row]);
}

}  // namespace quire::cpu
