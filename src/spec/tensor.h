#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace quire {

/// A tensor as a file stores it: little-endian, row-major, and not necessarily aligned.
struct StoredTensor {
  std::string type;  ///< By its safetensors name: "BF16", "F16", "F32", "U8" and so on.
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;  ///< Exactly as many as the type and shape call for.
};

struct FileTensor {
  StoredTensor tensor;
  std::string file;  ///< For messages.
};

using TensorsByName = std::map<std::string, FileTensor, std::less<>>;

}  // namespace quire
