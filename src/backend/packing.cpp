#include "backend/packing.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "backend/cpu/repack.h"
#include "base/half.h"
#include "spec/dequantize.h"
#include "spec/grid_rows.h"
#include "spec/weight_search.h"

namespace quire {
namespace {

template <typename Element>
Element load(const void* bytes, std::size_t index) {
  Element element;
  std::memcpy(&element, static_cast<const std::byte*>(bytes) + index * sizeof element, sizeof element);
  return element;
}

template <typename Element>
void store(void* bytes, std::size_t index, Element element) {
  std::memcpy(static_cast<std::byte*>(bytes) + index * sizeof element, &element, sizeof element);
}

PackedForm form_of(const StoredRows& part, std::optional<WeightFormat> quantize) {
  const WeightFormat format = packed_format(part, quantize);
  if (is_float(format)) return {format};
  if (format != part.format) return {format, Scaling::of({.format = format})};
  if (format == WeightFormat::fp8) return {format, {Scaling::Type::f32, part.grid.tile_columns}};
  return {format, Scaling::of(part)};
}

/// Magnitudes order as their bits do, and integer maxima vectorise.
float largest_magnitude(std::span<const float, kBlockColumns> values) {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(std::abs(value)));
  return std::bit_cast<float>(largest);
}

/// To q8_0 or q4_0. The scale of q4_0 takes a sign, so that the largest weight lands on -8, which has no opposite.
template <WeightFormat kFormat>
void quantize(const std::vector<float>& padded, RowCodes& row) {
  constexpr bool kNarrow = kFormat == WeightFormat::q4_0;
  constexpr float kLowest = kNarrow ? -8 : -127;
  constexpr int kZero = coding_of(kFormat).zero;
  for (int block = 0; block < row.spans(); ++block) {
    const std::span<const float, kBlockColumns> values(&padded[block * kBlockColumns], kBlockColumns);
    const float largest = largest_magnitude(values);
    int positive = 0;
    if constexpr (kNarrow) {
#pragma GCC unroll 1
      for (const float value : values) positive += value == largest ? 1 : 0;
    }
    row.scales[block] = to_f16(std::copysign(largest, -positive) / -kLowest);
    const float scale = from_f16(row.scales[block]);
    const float inverse = scale == 0 ? 0 : 1 / scale;
    std::array<std::uint8_t, kBlockColumns> codes;
    for (int column = 0; column < kBlockColumns; ++column) {
      codes[column] = std::clamp<int>(round_to_int(values[column] * inverse), kLowest, kZero - 1) + kZero;
    }
    store(row.codes.data(), block, codes);
  }
}

template <typename Element>
void put_floats(const StoredRows& part, int index, int columns, std::byte* lane) {
  const std::size_t start = part.row(index) * part.row_stride;
  const std::byte* data = part.data;
  const std::size_t stride = part.column_stride;
  for (int column = 0; column < columns; ++column) {
    store(lane, column * kPanelRows, load<Element>(data, start + column * stride));
  }
}

/// Moves one row's codes in one block, to or from its words, four columns at a time.
template <int kBits>
struct BlockCodes {
  static constexpr std::uint32_t low_bits(int count) { return ((1U << count) - 1) * 0x01010101U; }

  static void put(const std::uint8_t* codes, std::byte* words) {
    std::array<std::uint32_t, kBits> packed{};
#pragma GCC unroll 8
    for (int quad = 0; quad < 8; ++quad) {
      const auto four = load<std::uint32_t>(codes, quad);
      const int room = 8 - quad * kBits % 8;
      packed[quad * kBits / 8] |= (room < kBits ? four & low_bits(room) : four) << (8 - room);
      if (room < kBits) packed[quad * kBits / 8 + 1] |= four >> room & low_bits(kBits - room);
    }
    for (int word = 0; word < kBits; ++word) store(words, word * kPanelRows, packed[word]);
  }

  static void get(const std::byte* words, std::uint8_t* codes) {
    const auto word = [&](int index) { return load<std::uint32_t>(words, index * kPanelRows); };
    for (int quad = 0; quad < 8; ++quad) {
      const int room = 8 - quad * kBits % 8;
      std::uint32_t four = word(quad * kBits / 8) >> (8 - room) & low_bits(std::min(room, kBits));
      if (room < kBits) four |= (word(quad * kBits / 8 + 1) & low_bits(kBits - room)) << room;
      store(codes, quad, four);
    }
  }
};

/// Calls `body` with the BlockCodes of `bits`.
template <int kBits = 8, typename Body>
void with_block_codes(int bits, const Body& body) {
  if (bits == kBits) return body(BlockCodes<kBits>());
  if constexpr (kBits > 2) with_block_codes<kBits == 8 ? 6 : kBits - 1>(bits, body);
}

/// Moves one row's indices and signs in one block, to or from its words.
class BlockIndices {
 public:
  explicit BlockIndices(const Codebook& codebook)
      : entries_(kBlockColumns / codebook.columns), signs_(codebook.signs) {}

  void put(const RowCodes& row, int block, std::byte* words) const {
    for (int entry = 0; entry < entries_; ++entry) {
      store<std::uint8_t>(words, byte_of(entry), row.indices[block * entries_ + entry]);
    }
    if (signs_) store(words + byte_of(entries_), 0, transposed(load<std::uint32_t>(row.signs.data(), block)));
  }

  /// The indices are 0 but for their high bits.
  void get(const std::byte* words, int block, RowCodes& row) const {
    for (int entry = 0; entry < entries_; ++entry) {
      row.indices[block * entries_ + entry] |= load<std::uint8_t>(words, byte_of(entry));
    }
    if (signs_) store(row.signs.data(), block, transposed(load<std::uint32_t>(words + byte_of(entries_), 0)));
  }

 private:
  static int byte_of(int entry) { return entry / 4 * kWordBytes + entry % 2 * 2 + entry % 4 / 2; }

  /// Swaps each bit `8 * i + 4 * j + k` with bit `8 * k + 4 * j + i`.
  static std::uint32_t transposed(std::uint32_t bits) {
    const auto swap = [&](std::uint32_t lower, int distance) {
      const std::uint32_t differing = (bits ^ bits >> distance) & lower;
      bits ^= differing | differing << distance;
    };
    swap(0x00AA00AA, 7);
    swap(0x0000CCCC, 14);
    return bits;
  }

  int entries_;
  bool signs_;
};

/// Writes fields of `bits` bits, which `field(index)` gives, as a stream through one row's words.
template <typename Field>
void put_fields(std::byte* word, int count, int bits, const Field& field) {
  std::uint64_t pending = 0;
  int held = 0;
  for (int index = 0; index < count; ++index) {
    pending |= static_cast<std::uint64_t>(field(index)) << held;
    held += bits;
    if (held < 32) continue;
    store<std::uint32_t>(word, 0, pending);
    word += kWordBytes;
    pending >>= 32;
    held -= 32;
  }
  if (held > 0) store<std::uint32_t>(word, 0, pending);
}

std::uint32_t get_field(const std::byte* words, int index, int bits) {
  const auto word = [&](int bit) { return load<std::uint32_t>(words, bit / 32 * kPanelRows); };
  const int first = index * bits;
  const std::uint64_t both = word(first) | std::uint64_t{word(first + bits - 1)} << 32;
  return both >> first % 32 & ((1U << bits) - 1);
}

/// One row of a panel that has headers.
class Lane {
 public:
  Lane(const Panel& panel, int lane)
      : panel_(panel),
        lane_(lane),
        coding_(coding_of(panel.form.format)),
        scaling_(panel.form.scaling),
        header_bytes_(panel.form.header_bytes()),
        block_bytes_(panel.form.block_bytes()) {}

  void put_codes(const RowCodes& row) const {
    const auto put_span = [&](int span, std::byte* header) { put_header(row, span, header); };
    if (coding_.has_codebook()) {
      const BlockIndices indices(coding_.codebook);
      return walk(put_span,
                  [&](int column, std::byte* block) { indices.put(row, column / kBlockColumns, block + lane_ * 4); });
    }
    with_block_codes(coding_.bits, [&](auto codes) {
      walk(put_span, [&](int column, std::byte* block) { codes.put(&row.codes[column], block + lane_ * 4); });
    });
  }

  /// The kernel does not tell e4m3's NaN from a number, so it passes to the scale.
  void put_fp8(const RowCodes& row) const {
    std::byte* scale = nullptr;
    walk(
        [&](int span, std::byte* header) { store(scale = header + lane_ * 4, 0, row.scaling.value(row.scales[span])); },
        [&](int column, std::byte* block) {
          const auto codes = load<std::array<std::uint8_t, kBlockColumns>>(&row.codes[column], 0);
          if (any_e4m3_nan(codes)) store(scale, 0, std::numeric_limits<float>::quiet_NaN());
          for (int at = 0; at < kBlockColumns; ++at) store(block + lane_, at * kPanelRows, codes[at]);
        });
  }

  void get(RowCodes& row) const {
    const auto get_span = [&](int span, const std::byte* header) { get_header(header, span, row); };
    if (coding_.has_codebook()) {
      const BlockIndices indices(coding_.codebook);
      return walk(get_span, [&](int column, const std::byte* block) {
        indices.get(block + lane_ * 4, column / kBlockColumns, row);
      });
    }
    with_block_codes(coding_.bits, [&](auto codes) {
      walk(get_span, [&](int column, const std::byte* block) {
        if (is_coded(row.format)) return codes.get(block + lane_ * 4, &row.codes[column]);
        for (int at = 0; at < kBlockColumns; ++at)
          row.codes[column + at] = load<std::uint8_t>(block + lane_, at * kPanelRows);
      });
    });
  }

 private:
  template <typename OnHeader, typename OnBlock>
  void walk(const OnHeader& on_header, const OnBlock& on_block) const {
    std::byte* at = panel_.data;
    for (int block = 0, span = 0; block < panel_.blocks; ++span) {
      on_header(span, at);
      at += header_bytes_;
      const int end = std::min(panel_.blocks, block + panel_.form.span_blocks());
      for (; block < end; ++block, at += block_bytes_) on_block(block * kBlockColumns, at);
    }
  }

  static void put_scale(std::byte* scales, int lane, int bytes, std::uint32_t bits) {
    if (bytes == 2) return store<std::uint16_t>(scales, lane, bits);
    if (bytes == 1) return store<std::uint8_t>(scales, lane, bits);
    store(scales, lane, bits);
  }

  int factors_at() const { return PackedForm::factors_at(coding_, scaling_) + lane_ * 4; }
  int high_bits_at() const { return PackedForm::high_bits_at(coding_, scaling_) + lane_ * 4; }
  int span_entries() const { return Coding::kFactorSpan / coding_.codebook.columns; }

  int entry_of_high_field(int field) const {
    const int in_half = 16 / (coding_.codebook.index_bits - 8);
    return (field / in_half / 2 * in_half + field % in_half) * 2 + field / in_half % 2;
  }

  void put_header(const RowCodes& row, int span, std::byte* header) const {
    put_scale(header, lane_, scaling_.bytes(), row.scales[span]);
    if (coding_.offsets) {
      put_scale(header + kPanelRows * scaling_.bytes(), lane_, scaling_.offset_bytes(), row.offsets[span]);
    }
    if (coding_.factor_bits == 0) return;
    const std::uint8_t* factors = &row.factors[span * coding_.factors()];
    put_fields(header + factors_at(), coding_.factors(), coding_.factor_bits, [&](int at) { return factors[at]; });
    if (coding_.codebook.index_bits <= 8) return;
    const std::uint16_t* indices = &row.indices[span * span_entries()];
    put_fields(header + high_bits_at(), span_entries(), coding_.codebook.index_bits - 8,
               [&](int at) { return indices[entry_of_high_field(at)] >> 8; });
  }

  void get_header(const std::byte* header, int span, RowCodes& row) const {
    std::memcpy(&row.scales[span], header + lane_ * scaling_.bytes(), scaling_.bytes());
    if (coding_.offsets) {
      const std::byte* offsets = header + kPanelRows * scaling_.bytes();
      std::memcpy(&row.offsets[span], offsets + lane_ * scaling_.offset_bytes(), scaling_.offset_bytes());
    }
    for (int at = 0; at < coding_.factors(); ++at) {
      row.factors[span * coding_.factors() + at] = get_field(header + factors_at(), at, coding_.factor_bits);
    }
    for (int at = 0; coding_.codebook.index_bits > 8 && at < span_entries(); ++at) {
      const std::uint32_t high = get_field(header + high_bits_at(), at, coding_.codebook.index_bits - 8);
      row.indices[span * span_entries() + entry_of_high_field(at)] = high << 8;
    }
  }

  Panel panel_;
  int lane_;
  Coding coding_;
  Scaling scaling_;
  int header_bytes_;
  int block_bytes_;
};

/// Packs all of `part`, which is of `source`, into a panel, from lane `first` on.
void put_rows(const MatrixSource& source, const StoredRows& part, const Panel& panel, int first) {
  const int columns = source.columns;
  const WeightFormat format = panel.form.format;
  if (is_float(format)) {
    const auto put = format == WeightFormat::f32 ? put_floats<float> : put_floats<std::uint16_t>;
    for (int row = 0; row < part.count; ++row)
      put(part, row, columns, panel.data + (first + row) * float_bytes(format));
    return;
  }
  RowCoder coder(source, part, panel.form);
  for (int row = 0; row < part.count; ++row) {
    const RowCodes& codes = coder.read(row);
    const Lane lane(panel, first + row);
    is_coded(format) ? lane.put_codes(codes) : lane.put_fp8(codes);
  }
}

}  // namespace

PackedMatrix PackedMatrix::shaped_for(const MatrixSource& source) {
  PackedMatrix matrix{.columns = source.columns};
  for (const StoredRows& part : source.parts) {
    const PackedForm form = form_of(part, source.quantize);
    if (matrix.bands.empty()) {
      matrix.bands.push_back({form});
    } else if (matrix.bands.back().form != form) {
      matrix.bands.push_back({form, matrix.rows, 0, matrix.panels(), matrix.bytes()});
    }
    matrix.bands.back().panel_bytes = form.panel_bytes(matrix.blocks());
    matrix.bands.back().rows += part.count;
    matrix.rows += part.count;
  }
  return matrix;
}

const PackedMatrix::Band& PackedMatrix::band_of(int panel) const {
  return *std::prev(std::ranges::upper_bound(bands, panel, {}, &Band::first_panel));
}

Panel PackedMatrix::panel_at(int index, std::byte* memory) const {
  const Band& band = band_of(index);
  const int before = (index - band.first_panel) * kPanelRows;
  return {band.form, memory, blocks(), band.first_row + before, std::min(kPanelRows, band.rows - before)};
}

Panel PackedMatrix::panel(int index) const {
  const Band& band = band_of(index);
  return panel_at(index, data + band.offset + (index - band.first_panel) * band.panel_bytes);
}

RowCoder::RowCoder(const MatrixSource& source, const StoredRows& part, PackedForm form)
    : part_(part), codes_(form.format, form.format == part.format ? Scaling::of(part) : form.scaling, source.columns) {
  if (form.format == part.format) return;
  values_.resize(codes_.codes.size());
  importance_ = source.importance.empty() ? std::vector<float>(source.columns, 1) : source.importance;
  importance_.resize(values_.size());
}

const RowCodes& RowCoder::read(int row) {
  if (codes_.format == part_.format) {
    codes_.read(part_, row);
    return codes_;
  }
  dequantize_row(part_, row, codes_.columns, values_.data());
  if (codes_.format == WeightFormat::q8_0) {
    quantize<WeightFormat::q8_0>(values_, codes_);
  } else if (codes_.format == WeightFormat::q4_0) {
    quantize<WeightFormat::q4_0>(values_, codes_);
  } else {
    search_codes(values_, importance_, codes_);
  }
  return codes_;
}

void pack_panel(const MatrixSource& source, const Panel& panel) {
  static const cpu::Kernels& fastest = *cpu::supported_kernels().front();
  if (!cpu::try_repack(fastest, source, panel)) pack_row_by_row(source, panel);
}

void pack_row_by_row(const MatrixSource& source, const Panel& panel) {
  std::memset(panel.data, 0, panel.form.panel_bytes(panel.blocks));
  for_each_part(source, panel.first_row, panel.rows,
                [&](const StoredRows& part, int lane) { put_rows(source, part, panel, lane); });
  if (!panel.form.scaling.divides) return;
  // The rows that pad the panel must give 0, not 0 / 0.
  RowCodes padding(panel.form.format, panel.form.scaling, source.columns);
  std::ranges::fill(padding.scales, std::bit_cast<std::uint32_t>(1.0F));
  for (int lane = panel.rows; lane < kPanelRows; ++lane) Lane(panel, lane).put_codes(padding);
}

void unpack_row(const PackedMatrix& matrix, int row, float* out) {
  const auto& band = *std::prev(std::ranges::upper_bound(matrix.bands, row, {}, &PackedMatrix::Band::first_row));
  const Panel panel = matrix.panel(band.first_panel + (row - band.first_row) / kPanelRows);
  const int lane = row - panel.first_row;
  if (is_float(band.form.format)) {
    const StoredRows rows{.format = band.form.format, .data = panel.data, .row_stride = 1, .column_stride = kPanelRows};
    return dequantize_row(rows, lane, matrix.columns, out);
  }
  RowCodes codes(band.form.format, band.form.scaling, matrix.columns);
  Lane(panel, lane).get(codes);
  codes.evaluate(out);
}

}  // namespace quire
