#include "backend/cpu/repack.h"

#include <cstring>

#include "backend/cpu/repack_plan.h"
#include "spec/grid_rows.h"

namespace quire::cpu {
namespace {

/// Writes `value(span)` for each span, `stride` bytes apart.
template <typename Value>
void scatter(int spans, int bytes, std::size_t stride, std::byte* to, const Value& value) {
  const auto put = [=]<typename Element>(Element) {
    for (int span = 0; span < spans; ++span) {
      const auto element = static_cast<Element>(value(span));
      std::memcpy(to + span * stride, &element, sizeof element);
    }
  };
  bytes == 1 ? put(std::uint8_t{}) : bytes == 2 ? put(std::uint16_t{}) : put(std::uint32_t{});
}

/// Fills the headers of a panel with scales that lie apart from their codes.
void put_grid(const StoredRows& part, const Panel& panel) {
  const Scaling stored = Scaling::of(part);
  const Scaling packed = panel.form.scaling;
  const int spans = divide_up(panel.blocks, panel.form.span_blocks());
  const std::size_t stride = panel.form.panel_bytes(panel.form.span_blocks());
  const bool has_offsets = coding_of(part.format).offsets;
  for (int lane = 0; lane < kPanelRows; ++lane) {
    const GridRow grid(part, lane);
    std::byte* scales = panel.data + lane * packed.bytes();
    if (stored == packed) {
      scatter(spans, packed.bytes(), stride, scales, [grid](int span) { return grid.scale(span); });
    } else {  // The scales of fp8 are widened.
      scatter(spans, packed.bytes(), stride, scales,
              [&](int span) { return std::bit_cast<std::uint32_t>(stored.value(grid.scale(span))); });
    }
    if (!has_offsets) continue;
    std::byte* offsets = panel.data + kPanelRows * packed.bytes() + lane * packed.offset_bytes();
    scatter(spans, packed.offset_bytes(), stride, offsets, [grid](int span) { return grid.offset(span); });
  }
}

bool has_nan(const RepackJob& job, std::size_t columns) {
  for (int row = 0; row < kPanelRows; ++row) {
    const auto* codes = reinterpret_cast<const std::uint8_t*>(job.first_row + row * job.row_bytes);
    if (any_e4m3_nan({codes, columns})) return true;
  }
  return false;
}

}  // namespace

bool try_repack(const Kernels& kernels, const MatrixSource& source, const Panel& panel) {
  StoredRows rows;  // Those of the panel's last part, which must be its only one.
  for_each_part(source, panel.first_row, panel.rows, [&](const StoredRows& part, int) { rows = part; });
  const int block_columns = plan_columns(rows.format);
  if (rows.count != kPanelRows || rows.format != panel.form.format || source.columns % block_columns != 0) return false;
  const RepackPlan* plan = repack_plan_for(rows);
  if (plan == nullptr) return false;

  const auto row_bytes = static_cast<std::ptrdiff_t>(rows.row_stride * plan->stored_bytes / block_columns);
  RepackJob job{.plan = plan,
                .first_row = rows.data + rows.first * row_bytes,
                .row_bytes = rows.step * row_bytes,
                .blocks = source.columns / block_columns,
                .out = panel.data};
  if (rows.format == WeightFormat::fp8 && has_nan(job, source.columns)) return false;
  if (has_grid(rows.format)) {
    job.header_bytes = panel.form.header_bytes();
    job.span_blocks = panel.form.span_blocks();
    put_grid(rows, panel);
  }
  kernels.repack(job);
  return true;
}

}  // namespace quire::cpu
