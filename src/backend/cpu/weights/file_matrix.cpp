#include "backend/cpu/weights/file_matrix.h"

#include <algorithm>
#include <functional>

#include "spec/stored_ranges.h"

namespace quire::cpu {
namespace {

constexpr std::size_t kMostWholePieceBytes = std::size_t{8} << 20;

bool is_by_columns(const MatrixSource& source) {
  return std::ranges::any_of(source.parts, [](const StoredRows& part) { return part.column_stride != 1; });
}

std::size_t stored_bytes_of(const MatrixSource& source) {
  std::size_t bytes = 0;
  for (const StoredRows& part : source.parts) {
    for (const StoredRange range : ranges_of(part, source.columns)) bytes += range.size();
  }
  return bytes;
}

/// Calls `body(tensor, bytes)` for each of the tensors in `rows` of which `some` of those rows have any bytes.
template <typename Body>
void for_each_tensor(StoredRows& rows, const StoredRows& some, int columns, const Body& body) {
  const std::array ranges = ranges_of(some, columns);
  const std::array tensors = tensors_of(rows);
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (ranges[at].size() > 0) body(tensors[at], std::span(*tensors[at] + ranges[at].begin, ranges[at].size()));
  }
}

}  // namespace

bool can_read_in_pieces(const MatrixSource& source) {
  return !is_by_columns(source) || stored_bytes_of(source) <= kMostWholePieceBytes;
}

std::unique_ptr<FileMatrix> FileMatrix::of(const MatrixSource& source) {
  if (!source.files || !can_read_in_pieces(source)) return nullptr;
  bool is_in_files = true;
  for (StoredRows part : source.parts) {
    for_each_tensor(part, part, source.columns, [&](const std::byte** /*tensor*/, std::span<const std::byte> bytes) {
      is_in_files &= file_holding(*source.files, bytes) != nullptr;
    });
  }
  return is_in_files ? std::make_unique<FileMatrix>(source) : nullptr;
}

FileMatrix::FileMatrix(const MatrixSource& source)
    : source_{source.parts, source.columns, source.quantize, {}, source.importance, source.files},
      shape_(PackedMatrix::shaped_for(source)),
      stored_bytes_(stored_bytes_of(source)),
      is_by_columns_(is_by_columns(source)) {
  for (StoredRows& part : source_.parts) {
    if (!part.order.empty()) part.order = orders_.emplace_back(part.order.begin(), part.order.end());
  }
}

bool FileMatrix::converts() const {
  return std::ranges::any_of(
      source_.parts, [&](const StoredRows& part) { return packed_format(part, source_.quantize) != part.format; });
}

int FileMatrix::piece_panels(std::size_t bytes) const {
  const std::size_t pieces = is_by_columns_ ? 1 : divide_up(stored_bytes_, bytes);
  return static_cast<int>(divide_up<std::size_t>(shape_.panels(), pieces));
}

std::size_t FileMatrix::piece_bytes(std::size_t bytes) const {
  return stored_bytes_ * piece_panels(bytes) / shape_.panels();
}

void Piece::list_needs(const FileMatrix& matrix, int first_panel, int panels, MatrixSource& copy) {
  const MatrixSource& source = matrix.source();
  copy.parts = source.parts;
  copy.columns = source.columns;
  copy.quantize = source.quantize;
  copy.importance = source.importance;

  const Panel last = matrix.shape().panel_at(first_panel + panels - 1, nullptr);
  const int first_row = matrix.shape().panel_at(first_panel, nullptr).first_row;
  for (int start = 0; StoredRows & part : copy.parts) {
    const int begin = std::max(first_row - start, 0);
    const int end = std::min(last.first_row + last.rows - start, part.count);
    start += part.count;
    if (begin >= end) continue;
    for_each_tensor(part, part.take(begin, end - begin), source.columns,
                    [&](const std::byte** tensor, std::span<const std::byte> bytes) {
                      needs_.push_back({bytes, tensor, file_holding(*source.files, bytes)});
                    });
  }
}

void Piece::join_needs() {
  std::ranges::sort(needs_, {}, [](const Need& need) { return need.mapped.data(); });
  reads_.clear();
  for (std::size_t at = 0; at < needs_.size(); ++at) {
    const auto& [mapped, tensor, file] = needs_[at];
    const std::byte* end = reads_.empty() ? nullptr : std::to_address(reads_.back().mapped.end());
    if (end != nullptr && reads_.back().file == file && mapped.data() <= end) {
      reads_.back() = {{reads_.back().mapped.data(), std::max(end, std::to_address(mapped.end()))}, file, at + 1};
    } else {
      reads_.push_back({mapped, file, at + 1});
    }
  }
}

std::size_t Piece::read(std::span<const FileMatrix* const> matrices, int first_panel, int panels) {
  needs_.clear();
  for (std::size_t at = 0; at < matrices.size(); ++at) list_needs(*matrices[at], first_panel, panels, sources_[at]);
  join_needs();
  std::size_t room = 0;
  for (const Read& read : reads_) room += MappedFile::room_for(read.mapped);
  if (buffer_.size() < room) {
    own_memory_ = Mapping::anonymous(room + room / 8);
    buffer_ = {own_memory_.data(), own_memory_.size()};
  }

  std::size_t bytes = 0;
  std::byte* next = buffer_.data();
  for (std::size_t need = 0; const Read& read : reads_) {
    const std::byte* copy = read.file->read(read.mapped, next);
    // A tensor's pointer moves as far as its bytes have, so it may point outside the buffer, where nothing is read.
    for (; need < read.needs_end; ++need) *needs_[need].tensor = copy + (*needs_[need].tensor - read.mapped.data());
    next += MappedFile::room_for(read.mapped);
    bytes += read.mapped.size();
  }
  return bytes;
}

}  // namespace quire::cpu
