// Packing only moves bits, flips some and takes the parity of others: it is an affine map over GF(2). So a plan can be
// read off what `pack_row_by_row` makes of a block of zeros and of each single bit, and no format is described twice.

#include "backend/cpu/repack_plan.h"

#include <bit>
#include <map>
#include <mutex>
#include <numeric>

#include "spec/grid_rows.h"

namespace quire::cpu {
namespace {

constexpr int stored_block_bytes(WeightFormat format) {
  return plan_columns(format) / facts_of(format).columns * facts_of(format).bytes;
}

/// What a block packs to, field by field.
using FieldValues = std::vector<std::uint32_t>;

/// Packs one block of one row with `pack_row_by_row`.
class BlockProbe {
 public:
  BlockProbe(WeightFormat format, CodeLayout layout) : stored_(stored_block_bytes(format)) {
    const int columns = plan_columns(format);
    const ScaleGrid grid{.scales = kNoScale.data(), .offsets = kNoScale.data()};
    source_.parts = {{.format = format, .data = stored_.data(), .grid = grid, .count = 1, .layout = layout}};
    source_.columns = columns;
    const PackedMatrix shape = PackedMatrix::shaped_for(source_);
    packed_.resize(shape.bytes());
    panel_ = shape.panel_at(0, packed_.data());

    // The fields are a GGUF block's scale and offset, and then words; or else the columns of floats or fp8.
    first_field_ = has_grid(format) ? panel_.form.header_bytes() : 0;
    if (is_coded(format) && !has_grid(format)) {
      field_bytes_.assign(coding_of(format).offsets ? 2 : 1, panel_.form.scaling.bytes());
    }
    const int row_bytes = static_cast<int>(packed_.size() - first_field_) / kPanelRows;
    const int rest = row_bytes - std::reduce(field_bytes_.begin(), field_bytes_.end());
    const int bytes = is_coded(format) ? 4 : facts_of(format).bytes;
    field_bytes_.insert(field_bytes_.end(), rest / bytes, bytes);
  }

  BlockProbe(const BlockProbe&) = delete;

  const std::vector<int>& field_bytes() const { return field_bytes_; }

  FieldValues pack() const {
    pack_row_by_row(source_, panel_);
    FieldValues values;
    values.reserve(field_bytes_.size());
    const std::byte* field = &packed_[first_field_];
    for (const int bytes : field_bytes_) {
      values.push_back(element_at(field, 0, bytes));
      field += kPanelRows * bytes;
    }
    return values;
  }

  FieldValues pack_with_bit(int bit) {
    stored_[bit / 8] = std::byte{1} << bit % 8;
    FieldValues values = pack();
    stored_[bit / 8] = {};
    return values;
  }

 private:
  static constexpr std::array<std::byte, 4> kNoScale{};

  std::vector<std::byte> stored_;
  std::vector<std::byte> packed_;
  MatrixSource source_;
  Panel panel_;
  int first_field_ = 0;
  std::vector<int> field_bytes_;
};

/// A stored bit that flips a bit of a field.
struct BitMove {
  int from = 0;
  int to = 0;
};

/// Bits that move by the same distance from the same word share a term. Windows start at `phase` and every 16 bytes
/// from it, but those at the ends are moved into the block.
void add_terms(const std::vector<std::vector<BitMove>>& field_moves, int phase, RepackPlan& plan) {
  constexpr int kWindowBytes = RepackPlan::kWindowBytes;
  const int first = phase == 0 ? 0 : phase - kWindowBytes;
  for (int at = first; at < plan.stored_bytes; at += kWindowBytes) {
    plan.windows.push_back(std::clamp(at, 0, plan.stored_bytes - kWindowBytes));
  }
  for (std::size_t field = 0; field < field_moves.size(); ++field) {
    std::map<std::pair<int, int>, std::uint32_t> masks;
    for (const auto [from, to] : field_moves[field]) {
      const int window = (from / 8 - first) / kWindowBytes;
      const int bit = from - plan.windows[window] * 8;
      masks[{to - bit % 32, window * RepackPlan::kWindowWords + bit / 32}] |= 1U << bit % 32;
    }
    for (const auto& [move, mask] : masks) {
      const auto [distance, word] = move;
      plan.terms.push_back({word, mask, std::abs(distance)});
      ++(distance < 0 ? plan.fields[field].right_terms : plan.fields[field].left_terms);
    }
  }
}

RepackPlan make_plan(WeightFormat format, CodeLayout layout) {
  BlockProbe probe(format, layout);
  const FieldValues constants = probe.pack();
  RepackPlan from_start{.stored_bytes = stored_block_bytes(format)};
  for (std::size_t field = 0; field < constants.size(); ++field) {
    from_start.fields.push_back({.bytes = probe.field_bytes()[field], .constant = constants[field]});
  }

  std::vector<std::vector<BitMove>> field_moves(constants.size());
  for (int bit = 0; bit < from_start.stored_bytes * 8; ++bit) {
    const FieldValues values = probe.pack_with_bit(bit);
    for (std::size_t field = 0; field < values.size(); ++field) {
      for (std::uint32_t flipped = values[field] ^ constants[field]; flipped != 0; flipped &= flipped - 1) {
        field_moves[field].push_back({bit, std::countr_zero(flipped)});
      }
    }
  }

  // Codes need half as many terms if they are aligned with the words, and a scale may come before them or after.
  RepackPlan from_end = from_start;
  add_terms(field_moves, 0, from_start);
  add_terms(field_moves, from_end.stored_bytes % RepackPlan::kWindowBytes, from_end);
  return from_end.terms.size() < from_start.terms.size() ? from_end : from_start;
}

}  // namespace

const RepackPlan* repack_plan_for(const StoredRows& rows) {
  const bool is_signed = rows.layout == CodeLayout::signed_bytes;
  const bool is_contiguous = (rows.layout == CodeLayout::rows || is_signed) && rows.column_stride == 1;
  // NVFP4's NaNs are replaced, which is not affine.
  const bool is_affine = coding_of(rows.format).factor_kind != Coding::Factors::e4m3;
  const bool fills_a_window = stored_block_bytes(rows.format) >= RepackPlan::kWindowBytes;
  if (!is_contiguous || !rows.order.empty() || !is_affine || !fills_a_window) return nullptr;

  struct Made {
    std::once_flag once;
    const RepackPlan* plan = nullptr;  ///< Never freed, as a thread may still be packing when the process exits.
  };
  static std::array<std::array<Made, 2>, kWeightFormats> all;
  Made& made = all[static_cast<int>(rows.format)][is_signed ? 1 : 0];
  std::call_once(made.once, [&] { made.plan = new RepackPlan(make_plan(rows.format, rows.layout)); });
  return made.plan;
}

}  // namespace quire::cpu
