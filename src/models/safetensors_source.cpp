#include "models/safetensors_source.h"

#include <algorithm>

#include "base/error.h"

namespace quire {

std::vector<std::string> SafetensorsSource::names() const {
  std::vector<std::string> names;
  for (const auto& stored : files_.tensors()) names.push_back(stored.first);
  return names;
}

FileTensor SafetensorsSource::get(const std::string& name, const StoredTensor& /*expected*/) const {
  const auto found = files_.tensors().find(name);
  if (found == files_.tensors().end()) {
    fail(ErrorKind::bad_file,
         "tensor {} is missing from the model's safetensors files; check that config.json belongs to these weights, or "
         "download the model again",
         name);
  }
  return found->second;
}

// MLX adds the 1 to a delta net model's norms in the same pass in which it moves its convolutions' axes.
TensorSource::Conventions SafetensorsSource::conventions() const {
  return {.norms_hold_offset = std::ranges::any_of(files_.tensors(), [](const auto& stored) {
            const std::vector<std::int64_t>& shape = stored.second.tensor.shape;
            return stored.first.ends_with("linear_attn.conv1d.weight") && shape.size() == 3 && shape[2] == 1;
          })};
}

}  // namespace quire
