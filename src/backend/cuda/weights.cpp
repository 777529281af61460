#include "backend/cuda/weights.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/tile_form.h"
#include "backend/cuda/tile_packing.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

constexpr std::size_t kCacheLineBytes = 128;

/// The driver's unit of memory.
constexpr std::size_t kDevicePageBytes = 2 << 20;
constexpr std::size_t kMostChunkBytes = 256 << 20;

}  // namespace

/// Matrices share chunks, since a model may have tens of thousands, and each allocation is slow and takes whole pages.
/// Chunks grow with the model, so that the last one's empty end is a small share of it.
std::byte* Weights::allocate(std::size_t bytes) {
  bytes = round_up(bytes, kCacheLineBytes);
  auto chunk = std::ranges::find_if(chunks_, [&](const Chunk& one) { return one.used + bytes <= one.memory.bytes(); });
  if (chunk == chunks_.end()) {
    const std::size_t wanted = std::max(bytes, std::min(bytes_ / 32, kMostChunkBytes) / bytes * bytes);
    chunk = chunks_.insert(chunk, {device_.allocate(round_up(wanted, kDevicePageBytes))});
  }
  bytes_ += bytes;
  return chunk->memory.data() + std::exchange(chunk->used, chunk->used + bytes);
}

MatrixId Weights::add_matrix(const MatrixSource& source) {
  const PackedMatrix shape = PackedMatrix::shaped_for(source);
  for (const PackedMatrix::Band& band : shape.bands) upload_codebook(band.form.format);
  const std::size_t before = bytes_;
  Matrix matrix{.rows = shape.rows};
  for (const PackedMatrix::Band& band : shape.bands) {
    matrix.bands.push_back(upload_band(source, band));
    if (matrix.bands.size() == 1) matrix.first_band = {matrix.bands.front().strips, bytes_ - before};
  }
  matrix.bytes = bytes_ - before;
  matrices_.push_back(std::move(matrix));
  return MatrixId(static_cast<int>(matrices_.size()) - 1);
}

void Weights::upload_codebook(WeightFormat format) {
  const std::uint16_t*& entries = codebooks_[static_cast<int>(format)];
  if (coding_of(format).has_codebook() && entries == nullptr) entries = keep(tile_codebook_entries(format)).data;
}

/// The bias follows the strips, and travels with the last of them.
Band Weights::upload_band(const MatrixSource& source, const PackedMatrix::Band& band) {
  const StripPacker packer(source, band);
  const std::size_t strip_bytes = packer.strip_bytes();
  const auto bias = source.bias.empty() ? std::span<const std::byte>()
                                        : std::as_bytes(std::span(source.bias).subspan(band.first_row, band.rows));
  if (strip_bytes + bias.size() > Staging::kBufferBytes) {
    fail(ErrorKind::bad_setting, "a matrix of {} by {} is too large for CUDA; use --device cpu", band.rows,
         source.columns);
  }
  std::byte* strips = allocate(packer.strips() * strip_bytes + bias.size());
  const int most = static_cast<int>((Staging::kBufferBytes - bias.size()) / strip_bytes);
  for (int first = 0; first < packer.strips(); first += most) {
    const int count = std::min(most, packer.strips() - first);
    const auto tail = bias.first(first + count == packer.strips() ? bias.size() : 0);
    staging_.upload_in_place(strips + first * strip_bytes, count * strip_bytes + tail.size(), [&](std::byte* pinned) {
      threads_.for_each(count, 1, [&](int strip) { packer.pack(first + strip, pinned + strip * strip_bytes); });
      std::ranges::copy(tail, pinned + count * strip_bytes);
    });
  }
  TileForm form = packer.form();
  form.codebook.entries = codebooks_[static_cast<int>(band.form.format)];
  return {form, band.first_row, band.rows, strips,
          bias.empty() ? nullptr : reinterpret_cast<const float*>(strips + packer.strips() * strip_bytes)};
}

VectorId Weights::add_vector(const std::vector<float>& values) {
  std::vector<float> padded = values;
  padded.resize(padded_width(std::max(1, static_cast<int>(values.size()))));
  vectors_.emplace_back(keep(padded).data, values.size());
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

}  // namespace quire::cuda
