// A block is one warp, which decodes the tile that holds 128 columns of a row, and keeps that row.

#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/step.cuh"
#include "backend/cuda/kernels/tile_decoding.cuh"
#include "base/index.h"

namespace quire::cuda {
namespace {

/// Puts the block's columns of a row in shared memory.
class RowReader {
 public:
  static QUIRE_DEVICE const float* read(DeviceArray<Band> table, int row, int columns) {
    float* values = shared_memory<float>();
    sync_warp();
    store(values + lane_index() * 4, Vector<float, 4>{});
    sync_warp();
    for (int band = 0; band < table.count; ++band) {
      const int own = row - table[band].first_row;
      if (own < 0 || own >= table[band].rows || lane_index() / 4 != own % 8) continue;
      const RowReader reader(table[band], own, columns);
      table[band].has_floats() ? reader.read_floats() : with_arithmetic(reader.form_.arithmetic, reader);
    }
    sync_warp();
    return values;
  }

  /// As RowCodes::evaluate.
  template <Arithmetic kArithmetic>
  QUIRE_DEVICE void run() const {
    using Tile = CodeTile<kArithmetic>;
    const std::size_t tiles = divide_up(columns_, kCodeTileColumns);
    const std::byte* stored = strips_ + (row_ / kStripRows * tiles + block_index().y) * form_.bytes;
    Tile tile;
    tile.decode(form_, stored);
    const bool lower = row_ % kStripRows >= 8;
#pragma unroll
    for (int index = 0; index < 8; ++index) {
      const int group = index * Tile::kGroups / 8;
      const Word codes = lower ? tile.codes[index / 2][index % 2 * 2 + 1] : tile.codes[index / 2][index % 2 * 2];
      const float scale = lower ? tile.scales[1][group] : tile.scales[0][group];
      float offset = -0.0F;  // Adding it changes no bit.
      int zero = 0;
      if (Tile::kOffsets && form_.zero_points) {
        zero = static_cast<std::uint8_t>(load_zero_points(form_, stored, group >> form_.set_shift) >> (lower ? 8 : 0));
      } else if (Tile::kOffsets) {
        offset = lower ? tile.offsets[1][group] : tile.offsets[0][group];
      }
      Vector<float, 4> values;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const int code = Tile::kOffsets ? int{static_cast<std::uint8_t>(codes >> 8 * at)}
                                        : static_cast<std::int8_t>(codes >> 8 * at);
        values[at] = scale * static_cast<float>((code >> form_.code_shift) - zero) + offset;
      }
      store(shared_memory<float>() + index * 16 + lane_index() % 4 * 4, values);
    }
  }

 private:
  QUIRE_DEVICE RowReader(const Band& band, int row, int columns)
      : form_(band.form), strips_(band.strips), row_(row), columns_(columns) {}

  QUIRE_DEVICE void read_floats() const {
    const int tiles = divide_up(columns_, kFloatTileColumns);
    const std::byte* strip =
        strips_ + static_cast<std::size_t>(row_ / kStripRows) * (kFloatStripHeaderBytes + tiles * form_.bytes);
#pragma unroll 1
    for (int tile = 2 * block_index().y; tile < lesser(tiles, 2 * block_index().y + 2); ++tile) {
      float values[2][16];
      decode_floats(form_, strip + kFloatStripHeaderBytes + tile * form_.bytes, values);
      float* own = shared_memory<float>() + tile % 2 * kFloatTileColumns + lane_index() % 4 * 16;
#pragma unroll
      for (int at = 0; at < 16; ++at) own[at] = row_ % kStripRows < 8 ? values[0][at] : values[1][at];
    }
  }

  TileForm form_;
  const std::byte* strips_;
  int row_;
  int columns_;
};

/// Calls `body(out, value)` for each of the block's columns.
template <typename Body>
QUIRE_DEVICE void for_table_row(DeviceArray<Band> table, int row, const Rows& out, const Body& body) {
  const float* values = RowReader::read(table, row, out.width);
  const int first = block_index().y * kCodeTileColumns;
  for (int at = lane_index(); at < lesser(out.width - first, kCodeTileColumns); at += kWarpLanes) {
    body(out[block_index().x][first + at], values[at]);
  }
}

__global__ void __launch_bounds__(kWarpLanes) embed_kernel(const EmbedArguments arguments) {
  for_table_row(arguments.table, token_of(arguments.batch, block_index().x), arguments.out,
                [&](float& out, float value) { out = value * arguments.scale; });
}

__global__ void __launch_bounds__(kWarpLanes) add_blends_kernel(const BlendArguments arguments) {
  const BlendInfo& blend = arguments.blends[block_index().x];
#pragma unroll 1
  for (int tap = 0; tap < 4; ++tap) {
    const float weight = blend.weights[tap];
    if (weight == 0) continue;
    for_table_row(arguments.table, blend.rows[tap], arguments.out,
                  [&](float& out, float value) { out += value * weight; });
  }
}

LaunchShape table_row_shape(const Rows& out) {
  return {{out.count, divide_up(out.width, kCodeTileColumns)}, kWarpLanes, sizeof(float) * kCodeTileColumns};
}

}  // namespace

void embed_rows(Stream stream, const EmbedArguments& arguments) {
  launch(embed_kernel, table_row_shape(arguments.out), stream, arguments);
}

void add_blends(Stream stream, const BlendArguments& arguments) {
  launch(add_blends_kernel, table_row_shape(arguments.out), stream, arguments);
}

}  // namespace quire::cuda
