#include "models/recipe.h"

#include <algorithm>

#include "models/config_values.h"

namespace quire {
namespace {

constexpr int kLongestEdge = 1 << 14;
constexpr int kMostPixels = 1 << 27;
constexpr int kLargestBudget = 1 << 13;

void read_sizing(const Config& config, const Vision& vision, TiledSizing& sizing) {
  if (const std::optional<Config> tile = config.section("max_image_size")) {
    // The encoder's grid of positions is for tiles of its own size.
    if (tile->get("longest_edge", sizing.tile) / vision.patch != sizing.tile / vision.patch) {
      tile->reject("longest_edge", fmt::format("must be the encoder's image_size, {}", sizing.tile));
    }
    sizing.tile = tile->get("longest_edge", sizing.tile);
  }
  if (const std::optional<Config> size = config.section("size")) {
    sizing.longest_edge = read_size(*size, "longest_edge", sizing.longest_edge, kLongestEdge);
  }
  sizing.split = config.get("do_image_splitting", true);
}

void read_sizing(const Config& config, const Vision& /*vision*/, NativeSizing& sizing) {
  const Config size = config.section("size").value_or(config);
  const auto pixels = [&](std::string_view key, std::string_view edge, int usual) {
    return read_size(config, key, read_size(size, edge, read_size(size, key, usual, kMostPixels), kMostPixels),
                     kMostPixels);
  };
  sizing.min_pixels = pixels("min_pixels", "shortest_edge", 56 * 56);
  sizing.max_pixels = pixels("max_pixels", "longest_edge", 28 * 28 * 1280);
}

/// The encoder's positions are for one size, but it leaves out the pixels past its last whole patch.
void read_sizing(const Config& config, const Vision& vision, FixedSizing& sizing) {
  const std::optional<Config> size = config.section("size");
  if (!size) return;
  for (const auto& [key, side] : {std::pair("width", &sizing.size.width), std::pair("height", &sizing.size.height)}) {
    const int given = read_size(*size, key, *side, kLongestEdge);
    if (given / vision.patch != *side / vision.patch) {
      size->reject(key, fmt::format("must be the encoder's image_size, {}", *side));
    }
    *side = given;
  }
}

void read_sizing(const Config& config, const Vision& /*vision*/, BoundedSizing& sizing) {
  const std::optional<Config> size = config.section("size");
  if (!size) return;
  const auto bound = [&](std::string_view key, int usual) {
    return read_size(*size, "longest_edge", read_size(*size, key, usual, kLongestEdge), kLongestEdge);
  };
  sizing.bounds = {bound("width", sizing.bounds.width), bound("height", sizing.bounds.height)};
}

void read_sizing(const Config& config, const Vision& /*vision*/, BudgetSizing& sizing) {
  sizing.tokens = read_size(config, "max_soft_tokens", sizing.tokens, kLargestBudget);
  config.ignore({"size"});  // MLX's converter writes one, which the processor has no use for.
}

void read_channels(const Config& config, std::string_view key, std::array<float, 3>& channels) {
  const auto values = config.find<std::vector<double>>(key);
  if (!values) return;
  if (values->size() != 1 && values->size() != 3) config.reject(key, "must have one number for each of three channels");
  for (std::size_t channel = 0; channel < 3; ++channel)
    channels[channel] = static_cast<float>((*values)[channel % values->size()]);
}

}  // namespace

std::optional<Config> read_preprocessor(const std::filesystem::path& folder) {
  const auto read = [&](const char* name) {
    std::error_code ignored;
    return std::filesystem::exists(folder / name, ignored) ? std::optional(Config::read(folder / name)) : std::nullopt;
  };
  const std::optional<Config> processor = read("processor_config.json");
  const std::optional<Config> nested = processor ? processor->section("image_processor") : std::nullopt;
  return nested ? nested : read("preprocessor_config.json");
}

void read_recipe(const Config& preprocessor, Vision& vision) {
  ImageRecipe& recipe = vision.recipe;
  std::visit([&](auto& sizing) { read_sizing(preprocessor, vision, sizing); }, recipe.sizing);
  recipe.filter =
      static_cast<ResamplingFilter>(read_size(preprocessor, "resample", static_cast<int>(recipe.filter), 3));

  PixelNormalization& normalization = recipe.normalization;
  // Qwen's processor defaults to CLIP's numbers, whatever a version's published files say. Gemma 4's only rescales.
  if (std::holds_alternative<NativeSizing>(recipe.sizing)) normalization = kClipNormalization;
  const bool usually_normalizes = !std::holds_alternative<BudgetSizing>(recipe.sizing);
  read_channels(preprocessor, "image_mean", normalization.mean);
  read_channels(preprocessor, "image_std", normalization.deviation);
  if (std::ranges::count(normalization.deviation, 0.0F) != 0) preprocessor.reject("image_std", "must not be 0");
  if (!preprocessor.get("do_normalize", usually_normalizes)) normalization = kNoNormalization;
  normalization.rescale =
      preprocessor.get("do_rescale", true) ? read_positive(preprocessor, "rescale_factor", 1.0 / 255) : 1;
}

}  // namespace quire
