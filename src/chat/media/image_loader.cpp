#include "chat/media/image_loader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/heap.h"
#include "base/system.h"
#include "base/units.h"
#include "image/prepare.h"

namespace quire::media {
namespace {

/// Decoders compete with the engine's threads, which all wait for the slowest of them.
constexpr int kCoresForEachDecoder = 4;

/// Names `field` in the errors of the layers that know no fields.
auto blaming(const std::string& field, const auto& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_request) throw;
    fail_field(field, "cannot be used: {}", error.what());
  }
}

void limit_tokens(NativeSizing& sizing, int most, const Vision& /*vision*/) {
  sizing.max_pixels = std::min(sizing.max_pixels, std::int64_t{most} * sizing.multiple * sizing.multiple);
  sizing.min_pixels = std::min(sizing.min_pixels, sizing.max_pixels);
}

void limit_tokens(BoundedSizing& sizing, int most, const Vision& /*vision*/) {
  sizing.max_pixels = std::int64_t{most} * sizing.multiple * sizing.multiple;
}

void limit_tokens(BudgetSizing& sizing, int most, const Vision& /*vision*/) {
  sizing.tokens = std::min(sizing.tokens, most);
}

void limit_tokens(FixedSizing& /*sizing*/, int /*most*/, const Vision& /*vision*/) {}

void limit_tokens(TiledSizing& sizing, int most, const Vision& vision) {
  const int tiles = most / vision.most_tile_tokens();
  const auto side = static_cast<std::int64_t>(std::sqrt(tiles - 1));
  if (side < 2) {
    sizing.split = false;
  } else {
    sizing.longest_edge = static_cast<int>(std::min<std::int64_t>(sizing.longest_edge, side * sizing.tile));
  }
}

/// The model's recipe, for tiles of about `most_tokens` together at the most.
ImageRecipe limited_recipe(const Vision& vision, std::optional<int> most_tokens) {
  ImageRecipe recipe = vision.recipe;
  if (!most_tokens) return recipe;
  if (vision.fixed_tile() && *most_tokens < vision.most_tile_tokens()) {
    fail(ErrorKind::bad_setting, "--max-image-tokens is {}, but this model's smallest image has {}", *most_tokens,
         vision.most_tile_tokens());
  }
  std::visit([&](auto& sizing) { limit_tokens(sizing, *most_tokens, vision); }, recipe.sizing);
  return recipe;
}

}  // namespace

std::vector<ImageShape> shapes_of(std::span<const ImageFile> files) {
  std::vector<ImageShape> shapes;
  for (const ImageFile& file : files) shapes.push_back(file.shape);
  return shapes;
}

ImageLoader::ImageLoader(const std::optional<Vision>& vision, ImageOptions options)
    : options_(std::move(options)),
      sources_(options_.sources),
      memory_(options_.max_image_memory),
      decoders_(std::max(usable_cores() / kCoresForEachDecoder, 1)),
      memo_(options_.max_image_memory / 4) {
  if (vision) recipe_ = limited_recipe(*vision, options_.max_image_tokens);
}

void ImageLoader::admit(std::span<const ImagePart> parts) const {
  if (!parts.empty() && !recipe_) {
    fail_field(parts.front().field,
               "is an image, but this model reads only text; a GGUF model that can see needs --mmproj");
  }
  if (std::ssize(parts) > options_.max_images) {
    fail_field(parts[options_.max_images].field, "is past the limit of {} images in a request (--max-images)",
               options_.max_images);
  }
}

ImageFile ImageLoader::measure(std::string bytes, Detail detail, std::string field) const {
  const ImageHeader header = blaming(field, [&] { return read_image_header(bytes); });
  const ImageShape shape = blaming(field, [&] { return image_shape(header.size, *recipe_, detail); });
  return {std::move(bytes), header, detail, shape, std::move(field)};
}

std::vector<ImageFile> ImageLoader::fetch(std::span<const ImagePart> parts, const std::stop_token& stop) const {
  std::vector<ImageFile> files;
  std::size_t held = 0;
  for (const ImagePart& part : parts) {
    std::string bytes = blaming(part.field, [&] { return sources_.load(*part.url, stop); });
    held += bytes.capacity();
    if (held > kMaxFileBytes) {
      fail_field(part.field, "is past the limit of {} of images in a request", format_size(kMaxFileBytes));
    }
    files.push_back(measure(std::move(bytes), part.detail, part.field));
  }
  return files;
}

std::vector<std::shared_ptr<const Image>> ImageLoader::prepare(std::span<const ImageFile> files,
                                                               const ImageOwner& owner, const std::stop_token& stop) {
  if (files.empty()) return {};  // Text never queues behind images.
  const UncountedScope charged_to_the_quota;

  // All at once, since requests that waited for more while they held some could wait for one another. What is
  // remembered counts too: it may be forgotten meanwhile.
  std::size_t kept = 0;
  std::size_t peak = 0;
  for (const ImageFile& file : files) {
    peak = std::max(peak, kept + preparation_bytes(file.header, *recipe_, file.detail));
    kept += file.shape.bytes();
    if (peak > options_.max_image_memory) {
      fail_field(file.field, "takes the request's images to {} of memory, past the limit of {} (--max-image-memory)",
                 format_size(peak), format_size(options_.max_image_memory));
    }
  }
  struct Held {
    Quota::Share share;
    std::vector<std::shared_ptr<const Image>> images;
  };
  const auto held = std::make_shared<Held>(Held{memory_.take(peak, stop)});
  std::vector<std::shared_ptr<const Image>> images;
  for (const ImageFile& file : files) {
    images.emplace_back(held, held->images.emplace_back(prepare_one(file, owner, stop)).get());
  }
  held->share.shrink(kept);
  return images;
}

std::shared_ptr<const Image> ImageLoader::prepare_one(const ImageFile& file, const ImageOwner& owner,
                                                      const std::stop_token& stop) {
  ImageMemo::Key key{sha256(file.bytes), file.detail, owner.tenant, owner.salt};
  if (auto known = memo_.find(key)) return known;

  const Quota::Share turn = decoders_.take(1, stop);
  if (auto known = memo_.find(key)) return known;  // From the request that had the turn before.
  auto image = std::make_shared<const Image>(
      blaming(file.field, [&] { return prepare_image(decode_image(file.bytes), *recipe_, file.detail); }));
  ++decoded_;
  if (options_.prefix_cache) memo_.add(std::move(key), image);
  return image;
}

ImageStats ImageLoader::stats() const {
  return {memory_.used(), memo_.bytes(), memory_.waiting(), decoded_};
}

}  // namespace quire::media
