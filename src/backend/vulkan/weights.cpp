#include "backend/vulkan/weights.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "spec/codebooks.h"

namespace quire::vulkan {
namespace {

constexpr std::size_t kMostPieceBytes = std::size_t{128} << 20;

int piece_panels(const PackedMatrix::Band& band, std::size_t most_buffer_bytes) {
  const std::size_t room = std::min(kMostPieceBytes, most_buffer_bytes);
  return static_cast<int>(std::clamp<std::size_t>(room / band.panel_bytes, 1, 1 << 15));
}

/// Gathers each row's narrow floats into words, as codes are, so that a kernel loads nothing smaller.
template <typename Element>
void gather_words(const Panel& panel) {
  constexpr int kPerWord = 4 / sizeof(Element);
  std::array<Element, std::size_t{kBlockColumns} * kPanelRows> before;
  std::array<Element, before.size()> after;
  for (int block = 0; block < panel.blocks; ++block) {
    std::byte* data = panel.data + panel.form.panel_bytes(block + 1) - sizeof before;
    std::memcpy(before.data(), data, sizeof before);
    for (int column = 0; column < kBlockColumns; ++column) {
      for (int row = 0; row < kPanelRows; ++row) {
        after[(column / kPerWord * kPanelRows + row) * kPerWord + column % kPerWord] =
            before[column * kPanelRows + row];
      }
    }
    std::memcpy(data, after.data(), sizeof after);
  }
}

Pipelines::Constants constants_of(PackedForm form) {
  const Coding coding = coding_of(form.format);
  constexpr int kFp8Kind = 3;
  constexpr int kCodedKind = 4;
  const int kind = is_float(form.format)   ? static_cast<int>(form.format)
                   : is_coded(form.format) ? kCodedKind
                                           : kFp8Kind;
  Pipelines::Constants constants;
  for (const int value :
       {kind, coding.bits, coding.zero, static_cast<int>(coding.offsets), coding.factor_bits, coding.factor_zero,
        coding.group_columns, static_cast<int>(form.scaling.type), form.span_blocks(), form.header_bytes(),
        static_cast<int>(coding.levels != Coding::Levels::even)}) {
    constants.push_back(value);
  }
  const auto levels = std::bit_cast<std::array<std::uint32_t, 4>>(coding.table());
  constants.insert(constants.end(), levels.begin(), levels.end());
  const Codebook& codebook = coding.codebook;
  for (const int value :
       {static_cast<int>(coding.factor_kind), coding.factor_shift, static_cast<int>(form.scaling.zero_points),
        static_cast<int>(form.scaling.divides), codebook.columns, std::max(codebook.index_bits - 8, 0),
        PackedForm::high_bits_at(coding, form.scaling), static_cast<int>(codebook.signs),
        PackedForm::factors_at(coding, form.scaling), form.block_bytes()}) {
    constants.push_back(value);
  }
  return constants;
}

}  // namespace

std::size_t Weights::fixed_bytes() {
  std::size_t bytes = Arena::kLeastSpareBytes;
  for (int format = 0; format < kWeightFormats; ++format) {
    const std::span<const std::uint32_t> entries = codebook_of(static_cast<WeightFormat>(format));
    if (!entries.empty()) bytes += Arena::room_for(entries.size_bytes());
  }
  return bytes;
}

std::size_t Weights::matrix_bytes(const PackedMatrix& shape, bool has_bias) {
  // A piece is listed in a table for each use of its matrix, and a tied embedding has two.
  constexpr std::size_t kTableBytes = 2 * Arena::room_for(1);
  std::size_t bytes = has_bias ? Arena::room_for(shape.rows * sizeof(float)) : 0;
  for (const PackedMatrix::Band& band : shape.bands) {
    const int most = piece_panels(band, kMostPieceBytes);
    for (int panel = 0; panel < band.panels(); panel += most) {
      bytes += Arena::room_for(std::min(most, band.panels() - panel) * band.panel_bytes) + kTableBytes;
    }
  }
  return bytes;
}

MatrixId Weights::add_matrix(const MatrixSource& source) {
  Matrix matrix{PackedMatrix::shaped_for(source)};
  for (const PackedMatrix::Band& band : matrix.shape.bands) {
    upload_codebook(band.form.format);
    const int most = piece_panels(band, device_.most_buffer_bytes());
    for (int panel = 0; panel < band.panels(); panel += most) {
      const int count = std::min(most, band.panels() - panel);
      const Region region = upload_panels(source, matrix.shape, band.first_panel + panel, count);
      matrix.pieces.push_back({band.form, band.first_row + panel * kPanelRows,
                               std::min(count * kPanelRows, band.rows - panel * kPanelRows), band.panel_bytes,
                               region.address});
    }
  }
  if (!source.bias.empty()) matrix.bias = keep(source.bias).address;
  matrices_.push_back(std::move(matrix));
  return MatrixId(static_cast<int>(matrices_.size()) - 1);
}

void Weights::upload_codebook(WeightFormat format) {
  const std::span<const std::uint32_t> entries = codebook_of(format);
  VkDeviceAddress& address = codebooks_[static_cast<int>(format)];
  if (!entries.empty() && address == 0) address = keep(std::vector(entries.begin(), entries.end())).address;
}

Region Weights::upload_panels(const MatrixSource& source, const PackedMatrix& shape, int first, int count) {
  const std::size_t panel_bytes = shape.band_of(first).panel_bytes;
  std::vector<std::byte> packed(count * panel_bytes);
  threads_.for_each(count, 1, [&](int number) {
    const Panel panel = shape.panel_at(first + number, &packed[number * panel_bytes]);
    pack_panel(source, panel);
    if (panel.form.format == WeightFormat::fp8) gather_words<std::uint8_t>(panel);
    if (coding_of(panel.form.format).bits == 16) gather_words<std::uint16_t>(panel);
  });
  return keep(packed);
}

VectorId Weights::add_vector(const std::vector<float>& values) {
  vectors_.push_back(keep(values));
  return VectorId(static_cast<int>(vectors_.size()) - 1);
}

std::vector<Weights::Pass> Weights::passes(std::span<const MatrixId> matrices) {
  std::vector<Pass> all;
  std::vector<std::vector<std::array<VkDeviceAddress, 3>>> tables;
  for (std::size_t number = 0; number < matrices.size(); ++number) {
    const Matrix& matrix = matrices_[matrices[number].value()];
    for (const Piece& piece : matrix.pieces) {
      const Pass pass{constants_of(piece.form), is_coded(piece.form.format), piece.first_row, piece.rows,
                      static_cast<int>(piece.panel_bytes)};
      const auto place = std::ranges::find(all, pass) - all.begin();
      if (place == std::ssize(all)) {
        all.push_back(pass);
        tables.emplace_back(matrices.size());
      }
      tables[place][number] = {piece.panels, matrix.bias == 0 ? 0 : matrix.bias + sizeof(float) * piece.first_row,
                               codebooks_[static_cast<int>(piece.form.format)]};
    }
  }
  for (std::size_t pass = 0; pass < all.size(); ++pass) all[pass].pieces = keep(tables[pass]).address;
  return all;
}

}  // namespace quire::vulkan
