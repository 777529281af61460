#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/gguf/metadata.h"

namespace quire::gguf {

inline constexpr std::string_view kMagic = "GGUF";

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{256} << 20;
inline constexpr std::size_t kMaxKeys = 1 << 16;
inline constexpr std::size_t kMaxTensors = 1 << 18;
inline constexpr std::size_t kMaxListLength = 1 << 22;
inline constexpr std::size_t kMaxNameBytes = 1024;
inline constexpr std::size_t kMaxDimensions = 4;
inline constexpr std::int64_t kMaxExtent = 1 << 30;
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

/// Where a file keeps a tensor.
struct TensorPlace {
  std::string_view name;
  std::string_view type;            ///< Such as "BF16" or "Q4_K".
  std::vector<std::int64_t> shape;  ///< Row-major, in elements: the file's own order, reversed.
  std::uint64_t offset = 0;         ///< From the start of the file.
  std::uint64_t bytes = 0;
};

/// All that precedes a file's tensor data. It points into the bytes that it was read from.
struct Header {
  Metadata metadata;
  std::vector<TensorPlace> tensors;  ///< By offset. They do not overlap.

  /// The size that the file must have at least.
  std::uint64_t end_of_tensors() const { return tensors.empty() ? 0 : tensors.back().offset + tensors.back().bytes; }
};

/// The bytes end within the header, so more of them may help.
class CutHeader : public Error {
 public:
  explicit CutHeader(const std::string& message) : Error(ErrorKind::bad_file, message) {}
};

/// Reads the start of a little-endian file of version 2 or 3, within the limits above. Throws CutHeader or
/// Error(bad_file), whose message starts with `source`; a tensor of a type that Quire cannot run is such an error.
Header parse_header(std::span<const std::byte> start, std::string_view source);

}  // namespace quire::gguf
