#pragma once

#include "engine/harness.h"
#include "image/prepare.h"
#include "text/image_tokens.h"

namespace quire::testing {

/// Noise, as a model's recipe prepares it.
inline std::shared_ptr<const Image> random_image(const Vision& vision, Extent size, unsigned seed) {
  std::mt19937 random(seed);
  Bitmap bitmap = Bitmap::black(size);
  for (std::uint8_t& value : bitmap.rgb) value = static_cast<std::uint8_t>(random());
  return std::make_shared<Image>(prepare_image(std::move(bitmap), vision.recipe, Detail::automatic));
}

/// A request, part by part.
class PromptParts {
 public:
  explicit PromptParts(const Vision& vision) : vision_(&vision) {}

  PromptParts& text(int tokens, unsigned seed) {
    std::ranges::copy(random_tokens(tokens, seed), std::back_inserter(tokens_));
    return *this;
  }

  /// With a token of text between its tiles, and between their rows if the model has one there; none around it.
  PromptParts& image(const std::shared_ptr<const Image>& image) {
    for (int tile = 0; tile < image->shape.tiles(); ++tile) {
      if (tile > 0) tokens_.push_back(tile);
      std::ranges::copy(tile_tokens(image->shape.tile, *vision_, 1), std::back_inserter(tokens_));
    }
    images_.push_back(image);
    return *this;
  }

  int length() const { return static_cast<int>(tokens_.size()); }

  EngineRequest ask(int reply) const {
    EngineRequest request = request_for(tokens_, reply);
    request.images = images_;
    return request;
  }

 private:
  const Vision* vision_;
  std::vector<TokenId> tokens_;
  std::vector<std::shared_ptr<const Image>> images_;
};

inline Vision vision_of(const std::filesystem::path& model) {
  return Engine(model, {.threads = 1}).info().vision.value_or(Vision());
}

}  // namespace quire::testing
