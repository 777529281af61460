#include "models/gguf/projector_headers.h"

#include <algorithm>

#include "base/error.h"

namespace quire::gguf {

const std::vector<std::int64_t>& ProjectorHeaders::shape_of(std::string_view tensor) const {
  const auto found = files.tensors().find(tensor);
  if (found == files.tensors().end()) {
    fail(ErrorKind::bad_file, "{} has no tensor {}, so it is no whole projector", files.metadata().source(), tensor);
  }
  return found->second.tensor.shape;
}

TokenId ProjectorHeaders::token(std::string_view spelling) const {
  const std::optional<TokenId> found = find_token(model, spelling);
  if (!found) refuse_pair(fmt::format("the model has no token {}", spelling));
  return *found;
}

bool ProjectorHeaders::mlp_is_swapped() const {
  return shape_of("v.blk.0.ffn_down.weight").front() != get<int>("embedding_length");
}

std::vector<int> ProjectorHeaders::deepstack_layers() const {
  const auto flags = find<std::vector<int>>("is_deepstack_layers").value_or(std::vector<int>());
  std::vector<int> layers;
  for (int layer = 0; layer < std::min<std::ptrdiff_t>(get<int>("block_count"), std::ssize(flags)); ++layer) {
    if (flags[layer] != 0) layers.push_back(layer);
  }
  return layers;
}

void ProjectorHeaders::refuse_pair(std::string_view reason) const {
  fail(ErrorKind::bad_file, "{} does not fit {}: {}; use the projector that was published with the model",
       files.metadata().source(), model.metadata().source(), reason);
}

std::optional<TokenId> find_token(const Files& model, std::string_view spelling) {
  const auto spellings = model.metadata().get<std::vector<std::string_view>>("tokenizer.ggml.tokens");
  const auto found = std::ranges::find(spellings, spelling);
  return found == spellings.end() ? std::nullopt : std::optional(static_cast<TokenId>(found - spellings.begin()));
}

}  // namespace quire::gguf
