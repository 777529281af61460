// From the CPU's layout of weights (backend/packing.h) to the GPU's (weight_tiles.h). A block takes one tile's columns
// of a panel, and each thread writes what one lane of the products will read of one row.

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/retile.h"
#include "backend/cuda/kernels/vector.cuh"
#include "backend/packing.h"

namespace quire::cuda {
namespace {

using Values = TileForm::Values;
using Scales = TileForm::Scales;

constexpr int kRowLanes = 4;
constexpr int kRetileThreads = kPanelRows * kRowLanes;
constexpr Word kEachByte = 0x01010101;

QUIRE_DEVICE Word low_bits_of_bytes(int count) {
  return ((1U << count) - 1) * kEachByte;
}

/// Gathers the low nibbles of four bytes, which have no other bits.
QUIRE_DEVICE Word nibbles_of(Word bytes) {
  const Word pairs = bytes | bytes >> 4;
  return (pairs & 0xFF) | (pairs >> 8 & 0xFF00);
}

QUIRE_DEVICE Word load_sized(const std::byte* from, int bytes) {
  return bytes == 1 ? load<std::uint8_t>(from) : bytes == 2 ? load<std::uint16_t>(from) : load<Word>(from);
}

QUIRE_DEVICE void store_sized(std::byte* to, int bytes, Word value) {
  if (bytes == 1) return store<std::uint8_t>(to, value);
  if (bytes == 2) return store<std::uint16_t>(to, value);
  store(to, value);
}

/// Reads one row of a panel. A row that only pads the band gives zeros, and so do blocks past the last.
class PanelRow {
 public:
  QUIRE_DEVICE PanelRow(const Retiling& job, int row)
      : form_(job.from),
        panel_(job.panels + row / kPanelRows * job.from.bytes),
        row_(row % kPanelRows),
        blocks_(row < job.rows ? job.from.blocks : 0) {}

  QUIRE_DEVICE bool is_padding() const { return blocks_ == 0; }

  /// The codes of four columns, a byte for each.
  QUIRE_DEVICE Word codes(int column, int bits) const {
    const int block = column / kBlockColumns;
    if (block >= blocks_) return 0;
    const int first = column % kBlockColumns / 4 * bits;
    const int room = 8 - first % 8;
    const Word low = word(start_of(block), first / 8) >> (8 - room) & low_bits_of_bytes(lesser(room, bits));
    if (room >= bits) return low;
    return low | (word(start_of(block), first / 8 + 1) & low_bits_of_bytes(bits - room)) << room;
  }

  /// As many floats as fill a word.
  QUIRE_DEVICE Word floats(int column, int bytes) const {
    const int block = column / kBlockColumns;
    if (block >= blocks_) return 0;
    Word all = 0;
    for (int at = 0; at < 4 / bytes; ++at) {
      const int element = (column % kBlockColumns + at) * kPanelRows + row_;
      all |= load_sized(start_of(block) + element * bytes, bytes) << 8 * bytes * at;
    }
    return all;
  }

  /// Of the codebook's entry that holds a column.
  QUIRE_DEVICE Word index(int column, const TileCodebook& codebook) const {
    if (is_padding()) return 0;
    const int block = column / kBlockColumns;
    const int entry = column % kBlockColumns / 4 >> codebook.word_shift;
    const Word low = word(start_of(block), entry / 4) >> 8 * (entry % 2 * 2 + entry % 4 / 2) & 0xFF;
    if (codebook.high_bits == 0) return low;
    const int in_span = column % Coding::kFactorSpan / 4 >> codebook.word_shift;
    const int in_half = 16 / codebook.high_bits;
    const int place = (in_span / 2 / in_half * 2 + in_span % 2) * in_half + in_span / 2 % in_half;
    return low | field(header_of(block) + form_.high_bits_at, place, codebook.high_bits) << 8;
  }

  /// The signs of four columns, a byte for each.
  QUIRE_DEVICE Word signs(int column, const TileCodebook& codebook) const {
    if (is_padding()) return 0;
    const int quad = column % kBlockColumns / 4;
    return word(start_of(column / kBlockColumns), 2 >> codebook.word_shift) >> (quad % 2 * 4 + quad / 2) & kEachByte;
  }

  /// A block's scale or offset, of those that start at `at` in its header.
  QUIRE_DEVICE Word scale(int block, int at, int bytes) const {
    return block < blocks_ ? load_sized(header_of(block) + at + row_ * bytes, bytes) : 0;
  }

  /// Four factors of a block's span, a byte for each.
  QUIRE_DEVICE Word factors(int block, int first) const {
    if (is_padding()) return 0;
    Word all = 0;
    for (int at = 0; at < 4; ++at) {
      all |= field(header_of(block) + form_.factors_at, first + at, form_.factor_bits) << 8 * at;
    }
    return all;
  }

 private:
  QUIRE_DEVICE const std::byte* header_of(int block) const {
    const int span = block / form_.span_blocks;
    return panel_ + span * form_.header_bytes + span * form_.span_blocks * form_.block_bytes;
  }

  QUIRE_DEVICE const std::byte* start_of(int block) const {
    return header_of(block) + form_.header_bytes + block % form_.span_blocks * form_.block_bytes;
  }

  QUIRE_DEVICE Word word(const std::byte* words, int number) const {
    return load<Word>(words + number * kWordBytes + row_ * sizeof(Word));
  }

  QUIRE_DEVICE Word field(const std::byte* words, int number, int bits) const {
    const int first = number * bits;
    const std::uint64_t both = word(words, first / 32) | std::uint64_t{word(words, (first + bits - 1) / 32)} << 32;
    return static_cast<Word>(both >> first % 32) & ((1U << bits) - 1);
  }

  const PanelForm& form_;
  const std::byte* panel_;
  int row_;
  int blocks_;
};

/// One lane's share of one row of a tile. A word that several lanes share is written by the first of them.
class TileWriter {
 public:
  QUIRE_DEVICE TileWriter(const Retiling& job, int row, int tile, int lane)
      : job_(job),
        form_(job.to),
        own_(job, row),
        first_row_(row / kStripRows * kStripRows),
        row_(row % kStripRows),
        lane_(lane),
        first_column_(tile * tile_columns(job.to)),
        tile_(job.strips + row / kStripRows * job.strip_bytes + strip_header_bytes(job.to) + tile * job.to.bytes) {}

  QUIRE_DEVICE void write() const {
    if (form_.arithmetic == Arithmetic::floats) {
      put_floats();
    } else if (form_.values == Values::indices) {
      put_indices();
    } else {
      put_codes();
    }
    put_scales(0, job_.from.scale_bytes, form_.scales_at);
    put_scales(kPanelRows * job_.from.scale_bytes, job_.from.offset_bytes, form_.offsets_at);
    if (job_.from.factor_bits != 0 && 4 * lane_ < job_.from.tile_groups) put_factors();
  }

 private:
  QUIRE_DEVICE PanelRow other_row(int row) const { return {job_, first_row_ + row}; }
  QUIRE_DEVICE int column_of(int field) const { return first_column_ + 16 * field + 4 * lane_; }
  QUIRE_DEVICE void put(int at, int word, Word value) const { store(tile_ + at + word * sizeof(Word), value); }

  QUIRE_DEVICE void put_floats() const {
    const int bytes = form_.bits / 8;
    for (int word = 0; word < 4 * bytes; ++word) {
      put(word_offset(row_, lane_, word), 0, own_.floats(first_column_ + 16 * lane_ + 4 * word / bytes, bytes));
    }
  }

  QUIRE_DEVICE void put_codes() const {
    // A zero is half of the codes' range, so flipping the top bit subtracts it.
    const Word flip = form_.values == Values::codes && !own_.is_padding() ? job_.from.zero * kEachByte : 0;
    Word codes[8];
#pragma unroll
    for (int field = 0; field < 8; ++field) codes[field] = own_.codes(column_of(field), form_.bits) ^ flip;
    if (form_.values == Values::table) {
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        put(0, (row_ * kRowLanes + lane_) * kTileBlocks + block,
            nibbles_of(codes[2 * block]) | nibbles_of(codes[2 * block + 1]) << 16);
      }
    } else if (form_.bits == 8) {
#pragma unroll
      for (int field = 0; field < 8; ++field) put(word_offset(row_, lane_, field), 0, codes[field]);
    } else {
      put_plane<4>(codes);
      put_plane<2>(codes);
      put_plane<1>(codes);
    }
  }

  /// The planes' widths add up to the bits of a code, and the widest comes first.
  template <int kWidth>
  QUIRE_DEVICE void put_plane(const Word (&codes)[8]) const {
    if ((form_.bits & kWidth) == 0) return;
    constexpr int kFields = 8 / kWidth;
    const int lowest = form_.bits % kWidth;
#pragma unroll
    for (int word = 0; word < kWidth; ++word) {
      Word fields = 0;
#pragma unroll
      for (int at = 0; at < kFields; ++at) {
        fields = fields << kWidth | (codes[word * kFields + at] >> lowest & low_bits_of_bytes(kWidth));
      }
      put((form_.bits - lowest - kWidth) * kPlaneBytes, (row_ * kRowLanes + lane_) * kWidth + word, fields);
    }
  }

  /// Four of a share's eight indices from field `first` on, shifted down, a byte for each.
  QUIRE_DEVICE Word index_bytes(int share, int first, int shift) const {
    const TileCodebook& codebook = form_.codebook;
    const int lane = share << codebook.word_shift;
    const PanelRow row = other_row(lane / kRowLanes);
    Word bytes = 0;
    for (int at = 0; at < 4; ++at) {
      const int column = first_column_ + 16 * (first + at) + 4 * (lane % kRowLanes);
      bytes |= (row.index(column, codebook) >> shift & 0xFF) << 8 * at;
    }
    return bytes;
  }

  QUIRE_DEVICE void put_indices() const {
    const TileCodebook& codebook = form_.codebook;
    const int number = row_ * kRowLanes + lane_;
    for (int word = number; word < 2 * codebook.shares(); word += kStripRows * kRowLanes) {
      put(0, word, index_bytes(word / 2, word % 2 * 4, 0));
    }
    if (4 * number < codebook.shares() * codebook.high_bits) {
      const int halves = 8 / codebook.high_bits;
      Word highs = 0;
      for (int half = 0; half < halves; ++half) {
        highs |= index_bytes((number * halves + half) / 2, half % 2 * 4, 8) << half * codebook.high_bits;
      }
      put(codebook.high_bits_at(), number, highs);
    }
    if (!codebook.signs) return;
    Word signs = 0;
    for (int field = 0; field < 8; ++field) {
      signs |= nibbles_of(own_.signs(column_of(field), codebook)) << (field / 4 * 16 + field % 4);
    }
    put(codebook.signs_at(), number, signs);
  }

  /// A lane takes the set of its own number.
  QUIRE_DEVICE void put_scales(int from, int bytes, int to) const {
    const int column = lane_ * kBlockColumns << form_.set_shift;
    if (bytes == 0 || column >= tile_columns(form_)) return;
    const Word scale = own_.scale((first_column_ + column) / kBlockColumns, from, bytes);
    store_sized(tile_ + to + scale_index(lane_, row_) * bytes, bytes, scale);
  }

  /// A lane takes four groups. Their bytes are as StripPacker::put_factors describes them.
  QUIRE_DEVICE void put_factors() const {
    const PanelForm& from = job_.from;
    const int block = first_column_ / kBlockColumns;
    const int of_scales = first_column_ / kCodeTileColumns % 2 * from.tile_groups + 4 * lane_;
    const int of_offsets = of_scales + 2 * from.tile_groups;
    const auto put_nibbles = [&](int first, int word) {
      if (row_ >= kStripRows / 2) return;
      const Word upper = other_row(row_ + kStripRows / 2).factors(block, first);
      put(form_.factors_at, word + row_, (own_.factors(block, first) & 15 * kEachByte) | (upper & 15 * kEachByte) << 4);
    };
    if (form_.scales == Scales::odd_factors) return put_nibbles(of_scales, lane_ * kStripRows / 2);

    Word bytes = own_.factors(block, of_scales);
    if (from.offset_bytes != 0 && from.factor_bits == 4) {
      bytes |= own_.factors(block, of_offsets) << 4;
    } else if (from.offset_bytes != 0) {
      bytes |= (own_.factors(block, of_offsets) & 48 * kEachByte) << 2;
      put_nibbles(of_offsets, kStripRows);
    } else if (form_.scales == Scales::integer_factors && !own_.is_padding()) {
      bytes += (128 - from.factor_zero) * kEachByte;
    }
    put(form_.factors_at, lane_ * kStripRows + row_, bytes);
  }

  const Retiling& job_;
  const TileForm& form_;
  PanelRow own_;
  int first_row_;  ///< The strip's, in the band.
  int row_;        ///< In the strip.
  int lane_;
  int first_column_;
  std::byte* tile_;
};

__global__ void __launch_bounds__(kRetileThreads) retile_kernel(const __grid_constant__ Retiling job) {
  const int tile = block_index().x;
  const int row = block_index().y * kPanelRows + thread_index() / kRowLanes;
  const int lane = thread_index() % kRowLanes;
  if (row >= round_up(job.rows, kStripRows)) return;
  TileWriter(job, row, tile, lane).write();
  if (job.from_bias != nullptr && tile == 0 && lane == 0 && row < job.rows) job.to_bias[row] = job.from_bias[row];
}

}  // namespace

void launch_retile(Stream stream, const Retiling& retiling) {
  const Grid grid{divide_up(retiling.from.blocks * kBlockColumns, tile_columns(retiling.to)),
                  divide_up(retiling.rows, kPanelRows)};
  launch(retile_kernel, {grid, kRetileThreads}, stream, retiling);
}

}  // namespace quire::cuda
