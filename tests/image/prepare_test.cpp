#include "image/prepare.h"

#include <set>
#include <sstream>

#include <gmock/gmock.h>

#include "image/images.h"
#include "image/resample.h"

namespace quire {
namespace {

using testing::noise;
using testing::sha256_of;
using testing::table_rows;

constexpr PixelNormalization kUneven{.mean = {0.48f, 0.46f, 0.41f}, .deviation = {0.27f, 0.26f, 0.28f}};
constexpr ImageRecipe kSmolVlm{TiledSizing{.tile = 512, .longest_edge = 2048}, ResamplingFilter::lanczos};
constexpr ImageRecipe kQwen{NativeSizing{.multiple = 32, .min_pixels = 1 << 16, .max_pixels = 1 << 24}};
constexpr ImageRecipe kSmallTiles{TiledSizing{.tile = 16, .longest_edge = 64}};

/// The patches of every tile, row by row.
std::vector<float> all_patches(const Image& image, int side) {
  std::vector<float> values(image.shape.bytes());
  std::span<float> rest = values;
  for (int tile = 0; tile < image.shape.tiles(); ++tile) {
    for (int row = 0; row < image.shape.tile.height / side; ++row) {
      for (int column = 0; column < image.shape.tile.width / side; ++column) {
        write_patch(image, {.tile = tile, .row = row, .column = column, .side = side}, rest.first(3 * side * side));
        rest = rest.subspan(3 * side * side);
      }
    }
  }
  return values;
}

TEST(Resample, EqualsTorchvisionInEveryByte) {
  for (const std::string& row : table_rows("resampled.txt")) {
    int filter = 0;
    Extent from, to;
    std::string sha256;
    std::istringstream(row) >> filter >> from.width >> from.height >> to.width >> to.height >> sha256;
    EXPECT_EQ(sha256_of(resample(noise(from), to, static_cast<ResamplingFilter>(filter)).rgb), sha256) << row;
  }
}

TEST(PrepareImage, TilesEqualTheIdefics3ProcessorInEveryBit) {
  for (const std::string& row : table_rows("tiled.txt")) {
    SCOPED_TRACE(row);
    TiledSizing sizing;
    Extent size;
    ImageShape shape;
    std::string sha256;
    std::istringstream(row) >> sizing.tile >> sizing.longest_edge >> sizing.split >> size.width >> size.height >>
        shape.rows >> shape.columns >> sha256;
    shape.tile = {sizing.tile, sizing.tile};
    ImageRecipe recipe{sizing, ResamplingFilter::lanczos, kUneven};
    const Image image = prepare_image(noise(size), recipe, Detail::high);
    EXPECT_EQ(image_shape(size, recipe, Detail::high), shape);
    ASSERT_EQ(image.shape, shape);
    EXPECT_EQ(sha256_of(all_patches(image, sizing.tile)), sha256);

    if (sizing.split) continue;
    EXPECT_EQ(prepare_image(noise(size), recipe, Detail::automatic).digest, image.digest);
    std::get<TiledSizing>(recipe.sizing).split = true;
    EXPECT_EQ(prepare_image(noise(size), recipe, Detail::low).digest, image.digest);
  }
}

TEST(PrepareImage, NativeTilesEqualTheQwenProcessorInEveryBit) {
  for (const std::string& row : table_rows("native.txt")) {
    SCOPED_TRACE(row);
    int patch = 0;
    NativeSizing sizing;
    Extent size;
    ImageShape shape;
    std::string sha256;
    std::istringstream(row) >> patch >> sizing.min_pixels >> sizing.max_pixels >> size.width >> size.height >>
        shape.tile.width >> shape.tile.height >> sha256;
    sizing.multiple = 2 * patch;
    const ImageRecipe recipe{sizing, ResamplingFilter::bicubic, kUneven};
    const Image image = prepare_image(noise(size), recipe, Detail::high);
    EXPECT_EQ(image_shape(size, recipe, Detail::high), shape);
    ASSERT_EQ(image.shape, shape);
    EXPECT_EQ(sha256_of(all_patches(image, patch)), sha256);
  }
}

TEST(ImageShape, AutomaticDetailUsesNoMoreTilesThanThePixelsFill) {
  const auto grid = [](Extent size, Detail detail) {
    const ImageShape shape = image_shape(size, kSmolVlm, detail);
    return std::pair(shape.columns, shape.rows);
  };
  EXPECT_EQ(grid({512, 300}, Detail::high), std::pair(4, 3));
  EXPECT_EQ(grid({512, 300}, Detail::automatic), std::pair(0, 0));
  EXPECT_EQ(grid({640, 480}, Detail::automatic), std::pair(2, 1));
  EXPECT_EQ(grid({720, 1280}, Detail::automatic), std::pair(2, 3));
  EXPECT_EQ(grid({1920, 1000}, Detail::automatic), std::pair(4, 2));
  EXPECT_EQ(grid({4032, 3024}, Detail::automatic), std::pair(4, 3));
}

TEST(PrepareImage, AutomaticDetailIsHighForALargeImageAndKeepsASmallOnesPixels) {
  const Bitmap large = noise({200, 120});
  EXPECT_EQ(prepare_image(large, kSmallTiles, Detail::automatic).tiles,
            prepare_image(large, kSmallTiles, Detail::high).tiles);
  const Bitmap small = noise({16, 16});
  EXPECT_EQ(prepare_image(small, kSmallTiles, Detail::automatic).tiles, std::vector{small});
}

TEST(ImageShape, LowDetailIsAbout256By256NativePixels) {
  EXPECT_EQ(image_shape({4032, 3024}, kQwen, Detail::low).tile, (Extent{288, 192}));
  EXPECT_EQ(image_shape({1000, 1000}, kQwen, Detail::low).tile, (Extent{256, 256}));
  EXPECT_EQ(image_shape({4032, 3024}, kQwen, Detail::automatic).tile, (Extent{4032, 3008}));
}

TEST(ImageShape, ANativeRecipeRefusesAnExtremeAspectRatio) {
  for (const Extent size : {Extent{2001, 10}, Extent{10, 2001}}) {
    EXPECT_THAT(testing::error_of([&] { image_shape(size, kQwen, Detail::low); }),
                ::testing::HasSubstr("more than 200 times the other"));
  }
}

TEST(PrepareImage, TheDigestTellsPixelsShapeAndPreprocessingApart) {
  std::set<std::array<std::uint8_t, 32>> seen;
  const auto is_new = [&](const Bitmap& bitmap, const ImageRecipe& recipe) {
    return seen.insert(prepare_image(bitmap, recipe, Detail::high).digest).second;
  };
  Bitmap bitmap = noise({64, 32});
  EXPECT_TRUE(is_new(bitmap, kSmallTiles));
  EXPECT_FALSE(is_new(bitmap, kSmallTiles));
  bitmap.rgb.back() ^= 1;
  EXPECT_TRUE(is_new(bitmap, kSmallTiles));
  EXPECT_TRUE(is_new(bitmap, {kSmallTiles.sizing, ResamplingFilter::bilinear}));
  EXPECT_TRUE(is_new(bitmap, {kSmallTiles.sizing, kSmallTiles.filter, kUneven}));

  // Equal bytes in other shapes.
  for (const ImageRecipe& recipe : {kSmallTiles, ImageRecipe{NativeSizing{8, 64, 4096}}}) {
    EXPECT_TRUE(is_new(Bitmap::black({64, 32}), recipe));
    EXPECT_TRUE(is_new(Bitmap::black({32, 64}), recipe));
  }
}

TEST(PreparationBytes, CoverDecodingAndTheResultBesideItsSource) {
  EXPECT_EQ(preparation_bytes({{8, 8}, 1 << 30}, kSmolVlm, Detail::high), 1 << 30);
  for (const ImageRecipe& recipe : {kSmolVlm, kQwen}) {
    const Extent size{4032, 3024};
    const std::size_t least = 3 * size.pixels() + image_shape(size, recipe, Detail::high).bytes();
    EXPECT_GT(preparation_bytes({size}, recipe, Detail::high), least);
    EXPECT_LT(preparation_bytes({size}, recipe, Detail::high), 2 * least);
  }
}

}  // namespace
}  // namespace quire
