#pragma once

#include "engine/harness.h"
#include "image/prepare.h"

namespace quire::testing {

/// Noise, as a model's recipe prepares it.
inline std::shared_ptr<const Picture> random_picture(const Vision& vision, Extent size, unsigned seed) {
  std::mt19937 random(seed);
  Bitmap bitmap = Bitmap::black(size);
  for (std::uint8_t& value : bitmap.rgb) value = static_cast<std::uint8_t>(random());
  return std::make_shared<Picture>(prepare_picture(std::move(bitmap), vision.recipe, Detail::automatic));
}

/// A request, part by part.
class PromptParts {
 public:
  explicit PromptParts(const Vision& vision) : vision_(&vision) {}

  PromptParts& text(int tokens, unsigned seed) {
    std::ranges::copy(random_tokens(tokens, seed), std::back_inserter(tokens_));
    return *this;
  }

  /// With a token of text between its views, and none around it.
  PromptParts& picture(const std::shared_ptr<const Picture>& picture) {
    for (int view = 0; view < picture->shape.views(); ++view) {
      if (view > 0) tokens_.push_back(view);
      tokens_.insert(tokens_.end(), vision_->grid(picture->shape.view).pixels(), vision_->token);
    }
    pictures_.push_back(picture);
    return *this;
  }

  int length() const { return static_cast<int>(tokens_.size()); }

  Request ask(int reply) const {
    Request request = request_for(tokens_, reply);
    request.pictures = pictures_;
    return request;
  }

 private:
  const Vision* vision_;
  std::vector<TokenId> tokens_;
  std::vector<std::shared_ptr<const Picture>> pictures_;
};

inline Vision vision_of(const std::filesystem::path& model) {
  return Engine(model, {.threads = 1}).info().vision.value_or(Vision());
}

}  // namespace quire::testing
