#include "backend/cuda/weights.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/tile_packing.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

constexpr std::size_t kCacheLineBytes = 128;

/// The driver's unit of memory. Smaller allocations share one.
constexpr std::size_t kDevicePageBytes = 2 << 20;
constexpr std::size_t kMostChunkBytes = 256 << 20;

std::size_t all_strip_bytes(const Band& band, int columns) {
  return divide_up(band.rows, kStripRows) * strip_bytes(band.form, columns);
}

std::size_t band_bytes(const Band& band, int columns, bool has_bias) {
  return round_up(all_strip_bytes(band, columns) + (has_bias ? sizeof(float) * band.rows : 0), kCacheLineBytes);
}

}  // namespace

Matrix::Matrix(PackedMatrix packed, bool with_bias) : shape(std::move(packed)), has_bias(with_bias) {
  for (const PackedMatrix::Band& band : shape.bands) {
    bands.push_back({tile_form_of(band.form, shape.columns), band.first_row, band.rows});
    bytes += band_bytes(bands.back(), shape.columns, has_bias);
  }
}

void Matrix::place_at(const std::byte* start) {
  first_band = {start, band_bytes(bands.front(), shape.columns, has_bias)};
  for (Band& band : bands) {
    band.strips = start;
    if (has_bias) band.bias = reinterpret_cast<const float*>(start + all_strip_bytes(band, shape.columns));
    start += band_bytes(band, shape.columns, has_bias);
  }
}

std::size_t Weights::vector_bytes(std::size_t values) {
  return round_up(sizeof(float) * padded_width(std::max(1, static_cast<int>(values))), kCacheLineBytes);
}

Weights::Weights(const Link& link, std::optional<std::size_t> expected_bytes)
    : link_(link), is_size_known_(expected_bytes.has_value()) {
  if (expected_bytes) chunks_.push_back({link.device.allocate(*expected_bytes)});
}

Weights::Weights(const WeightCatalog& catalog) {
  for (int id = 0; id < catalog.matrix_count(); ++id) {
    add_shape(catalog.shape(MatrixId(id)), catalog.matrix(MatrixId(id)).has_bias);
  }
  for (int id = 0; id < catalog.vector_count(); ++id) vectors_.emplace_back(catalog.vector(VectorId(id)));
}

/// Matrices share chunks, since a model may have tens of thousands, and each allocation is slow and takes whole pages.
/// Unless their size is known, chunks grow with the model, so that the last one's empty end is a small share of it.
std::byte* Weights::allocate(std::size_t bytes) {
  auto chunk = std::ranges::find_if(chunks_, [&](const Chunk& one) { return one.used + bytes <= one.memory.bytes(); });
  if (chunk == chunks_.end()) {
    std::size_t wanted = std::max(bytes, std::min(bytes_ / 32, kMostChunkBytes) / bytes * bytes);
    if (wanted > kDevicePageBytes / 2) wanted = round_up(wanted, kDevicePageBytes);
    chunk = chunks_.insert(chunk, {link_->device.allocate(is_size_known_ ? bytes : wanted)});
  }
  bytes_ += bytes;
  return chunk->memory.data() + std::exchange(chunk->used, chunk->used + bytes);
}

const std::byte* Weights::keep_bytes(std::span<const std::byte> table) {
  bytes_ += table.size();
  if (!link_) return nullptr;
  std::byte* memory = tables_.emplace_back(link_->device.allocate(table.size())).data();
  link_->staging.upload(memory, table.data(), table.size());
  return memory;
}

MatrixId Weights::add_shape(PackedMatrix shape, bool has_bias) {
  Matrix& added = matrices_.emplace_back(std::move(shape), has_bias);
  for (std::size_t band = 0; band < added.bands.size(); ++band) {
    const WeightFormat format = added.shape.bands[band].form.format;
    if (!coding_of(format).has_codebook()) continue;
    std::optional<const std::uint16_t*>& entries = codebooks_[static_cast<int>(format)];
    if (!entries) entries = keep(tile_codebook_entries(format)).data;
    added.bands[band].form.codebook.entries = *entries;
  }
  return MatrixId(static_cast<int>(matrices_.size()) - 1);
}

MatrixId Weights::add_matrix(const MatrixSource& source) {
  const MatrixId id = add_shape(PackedMatrix::shaped_for(source), !source.bias.empty());
  Matrix& added = matrix(id);
  std::byte* start = allocate(added.bytes);
  added.place_at(start);
  for (std::size_t band = 0; band < added.bands.size(); ++band) {
    upload_band(source, added.shape.bands[band], start + (added.bands[band].strips - start));
  }
  return id;
}

MatrixId Weights::add_host_matrix(const MatrixSource& source, MatrixId on_host) {
  const MatrixId id = add_shape(PackedMatrix::shaped_for(source), !source.bias.empty());
  matrix(id).on_host = on_host;
  host_matrix_bytes_ += matrix(id).bytes;
  return id;
}

/// The bias travels with the last of the strips.
void Weights::upload_band(const MatrixSource& source, const PackedMatrix::Band& band, std::byte* strips) {
  const StripPacker packer(source, band);
  const std::size_t each = packer.strip_bytes();
  const auto bias = source.bias.empty() ? std::span<const std::byte>()
                                        : std::as_bytes(std::span(source.bias).subspan(band.first_row, band.rows));
  if (each + bias.size() > Staging::kBufferBytes) {
    fail(ErrorKind::bad_setting, "a matrix of {} by {} is too large for CUDA; use --device cpu", band.rows,
         source.columns);
  }
  const int most = static_cast<int>((Staging::kBufferBytes - bias.size()) / each);
  for (int first = 0; first < packer.strips(); first += most) {
    const int count = std::min(most, packer.strips() - first);
    const auto tail = bias.first(first + count == packer.strips() ? bias.size() : 0);
    link_->staging.upload_in_place(strips + first * each, count * each + tail.size(), [&](std::byte* pinned) {
      link_->threads.for_each(count, 1, [&](int strip) { packer.pack(first + strip, pinned + strip * each); });
      std::ranges::copy(tail, pinned + count * each);
    });
  }
}

VectorId Weights::add_vector(const std::vector<float>& values) {
  const std::size_t bytes = vector_bytes(values.size());
  std::vector<float> padded = values;
  padded.resize(bytes / sizeof(float));
  std::byte* memory = allocate(bytes);
  link_->staging.upload(memory, padded.data(), bytes);
  vectors_.emplace_back(reinterpret_cast<const float*>(memory), values.size());
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

}  // namespace quire::cuda
