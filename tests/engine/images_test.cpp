// Images in the batch and the cache. Replies are compared for equality with the same request alone and cold.

#include "engine/images.h"

#include <gmock/gmock.h>

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// Of 15, 64 and 96 tokens in one tile for Qwen, and 3, 5 and 7 tiles of 16 tokens for SmolVLM.
constexpr Extent kSmall{24, 40};
constexpr Extent kSquare{64, 64};
constexpr Extent kWide{96, 64};

int count_tiles(const std::vector<EngineRequest>& requests) {
  int tiles = 0;
  for (const EngineRequest& request : requests) {
    for (const auto& image : request.images) tiles += image->shape.tiles();
  }
  return tiles;
}

/// A model, its KV bits, and its bound or 0.
class ImageProduct : public ::testing::TestWithParam<std::tuple<const char*, int, int>> {};

TEST_P(ImageProduct, EveryCellEqualsColdAndEveryWarmCellShowsItsHit) {
  const auto [name, bits, bound] = GetParam();
  const std::filesystem::path model = tiny_model(name);
  EngineOptions options{.threads = 2, .kv_bits = bits};
  if (bound > 0) options.max_kv_size = bound;
  const Vision vision = vision_of(model);
  const auto small = random_image(vision, kSmall, 1);
  const auto square = random_image(vision, kSquare, 2);
  const auto wide = random_image(vision, kWide, 3);
  options.max_context = std::max(260, PromptParts(vision).image(small).length() + 205);
  const int distinct_tiles = small->shape.tiles() + square->shape.tiles() + wide->shape.tiles();

  // Images start at the first token and on each side of a page's edge. Each start ends with one.
  const auto after = [&](int tokens) { return PromptParts(vision).text(tokens, tokens); };
  const std::vector<PromptParts> starts{after(0).image(square), after(31).image(small), after(32).image(square),
                                        after(33).image(wide), after(3).image(wide).text(2, 1).image(small)};
  std::vector<EngineRequest> requests;
  std::vector<EngineRequest> sequels;
  std::vector<int> reusable;
  for (const PromptParts& start : starts) {
    requests.push_back(PromptParts(start).text(20, 1).ask(8));
    sequels.push_back(PromptParts(start).text(5, 2).ask(3));
    reusable.push_back(start.length());
  }
  requests.push_back(after(5).image(small).ask(8));
  // In the smallest pool, no two of these can finish side by side.
  requests.push_back(after(2).image(small).text(1, 1).ask(200));
  requests.push_back(after(1).ask(200));
  requests.push_back(after(4).ask(200));
  std::vector<StreamUpdate> cold = run_cold(model, options, requests);
  for (std::size_t at = 0; at < requests.size(); ++at) {
    sequels.push_back(request_for(followed_by(requests[at].prompt, cold[at]), 3));
    sequels.back().images = requests[at].images;
    // A reply may have drawn the image token, which a prompt with images cannot have.
    if (std::ranges::count(cold[at].tokens, vision.token, &TokenEvent::token) > 0) sequels.pop_back();
    reusable.resize(sequels.size(), static_cast<int>(sequels.back().prompt.size()) - 1);
  }
  const std::vector<StreamUpdate> cold_sequels = run_cold(model, options, sequels);

  for (const auto& [chunk, batched] : {std::pair{1, true}, {31, false}, {31, true}, {512, false}, {512, true}}) {
    SCOPED_TRACE(fmt::format("chunks of {}, {}", chunk, batched ? "batched" : "alone"));
    options.prefill_step_size = chunk;
    Engine engine(model, options);
    const auto serve = [&, together = batched](const std::vector<EngineRequest>& some) {
      return together ? run_together(engine, some) : run_one_by_one(engine, some);
    };
    expect_equal(serve(requests), cold, "cold");
    const std::vector<StreamUpdate> again = serve(requests);
    expect_equal(again, cold, "warm");
    for (std::size_t at = 0; at < again.size(); ++at)
      EXPECT_EQ(again[at].cached_tokens, requests[at].prompt.size() - 1);
    const std::vector<StreamUpdate> continued = serve(sequels);
    expect_equal(continued, cold_sequels, "another question, or continued");
    for (std::size_t at = 0; at < continued.size(); ++at) EXPECT_EQ(continued[at].cached_tokens, reusable[at]);
    EXPECT_EQ(engine.stats().encoded_tiles, distinct_tiles);
    EXPECT_EQ(engine.stats().used_bytes, 0);
  }

  // Beside streams the clock paces an encoder, so only the long ones without images are sure to meet, if they go
  // first.
  std::ranges::reverse(requests);
  std::ranges::reverse(cold);
  options.cache_memory = smallest_pool(model, options) + state_bytes(model, options);
  for (const auto& [chunk, prefix_cache] : {std::pair{7, false}, {7, true}, {512, false}, {512, true}}) {
    options.prefill_step_size = chunk;
    options.prefix_cache = prefix_cache;
    Engine engine(model, options);
    expect_equal(run_together(engine, requests), cold, "preempted");
    EXPECT_GT(engine.stats().preemptions, 0);
    EXPECT_EQ(engine.stats().used_bytes, 0);
  }
}

std::string name_of_image_cell(const ::testing::TestParamInfo<ImageProduct::ParamType>& test) {
  const auto [name, bits, bound] = test.param;
  return fmt::format("{}_{}_bits_bound_{}", name, bits, bound);
}

/// The first bound is smaller than any tile, and the second than the largest image.
INSTANTIATE_TEST_SUITE_P(Exactness, ImageProduct,
                         ::testing::Combine(::testing::Values("smolvlm", "qwen3_5_vision"), ::testing::Values(16, 8, 4),
                                            ::testing::Values(12, 70, 0)),
                         name_of_image_cell);

INSTANTIATE_TEST_SUITE_P(OtherFamilies, ImageProduct,
                         ::testing::Values(std::tuple{"qwen3_vl", 16, 0}, std::tuple{"qwen3_vl", 8, 12},
                                           std::tuple{"qwen3_5_moe_vision", 8, 70}, std::tuple{"qwen3_vl_moe", 16, 0},
                                           std::tuple{"qwen2_5_vl", 8, 0}, std::tuple{"mistral3", 16, 0},
                                           std::tuple{"ministral3_vision", 8, 70}, std::tuple{"gemma3_siglip", 16, 0},
                                           std::tuple{"gemma4_vision", 8, 0}, std::tuple{"gemma4_moe_vision", 4, 0},
                                           std::tuple{"gemma4_unified", 16, 0}),
                         name_of_image_cell);

class Images : public ::testing::TestWithParam<const char*> {
 protected:
  struct Cost {
    int cached_tokens = 0;
    int encoded_images = 0;

    bool operator==(const Cost&) const = default;

    friend std::ostream& operator<<(std::ostream& out, const Cost& cost) {
      return out << cost.cached_tokens << " cached, " << cost.encoded_images << " encoded";
    }
  };

  PromptParts text(int tokens, unsigned seed = 1) const { return PromptParts(vision_).text(tokens, seed); }

  /// Checks the reply too. The request's images must be of the square size.
  Cost cost_of(const EngineRequest& request) {
    const std::uint64_t before = engine_.stats().encoded_tiles;
    const StreamUpdate reply = run(engine_, request);
    expect_equal({reply}, run_cold(model_, {}, {request}), "warm");
    return {reply.cached_tokens,
            divide_up(static_cast<int>(engine_.stats().encoded_tiles - before), a_->shape.tiles())};
  }

  const std::filesystem::path model_ = tiny_model(GetParam());
  Engine engine_{model_, {.threads = 2}};
  const Vision vision_ = engine_.info().vision.value_or(Vision());
  const std::shared_ptr<const Image> a_ = random_image(vision_, kSquare, 1);
  const std::shared_ptr<const Image> b_ = random_image(vision_, kSquare, 2);
};

TEST_P(Images, OfOneSizeAreToldApartAloneAndInEachOrder) {
  const auto about = [&](const std::vector<std::shared_ptr<const Image>>& images) {
    // The images start at a page's last slot, where a single token of its key tells them apart.
    PromptParts prompt = text(31);
    for (const auto& image : images) prompt.image(image);
    EngineRequest request = prompt.text(20, 2).ask(8);
    request.chat.messages = {TokenIndex(31)};
    return request;
  };
  const int first = text(31).image(a_).length();
  EXPECT_EQ(cost_of(about({a_})), (Cost{0, 1}));
  EXPECT_EQ(cost_of(about({b_})), (Cost{31, 1}));
  EXPECT_EQ(cost_of(about({a_, b_})), (Cost{first, 0}));
  EXPECT_EQ(cost_of(about({b_, a_})), (Cost{first, 0}));
  EXPECT_EQ(cost_of(about({a_, a_})), (Cost{first, 0}));
  EXPECT_NE(run(engine_, about({a_})).tokens, run(engine_, about({b_})).tokens);
  EXPECT_NE(run(engine_, about({a_, b_})).tokens, run(engine_, about({b_, a_})).tokens);
}

TEST_P(Images, AreEncodedOnceForEachTenantAndSaltUntilTheyAreForgotten) {
  const auto under = [&](unsigned prefix, const char* tenant, const char* salt) {
    EngineRequest request = text(10, prefix).image(a_).ask(4);
    request.tenant = tenant;
    request.cache_salt = salt;
    return cost_of(request);
  };
  EXPECT_EQ(under(1, "", ""), (Cost{0, 1}));
  EXPECT_EQ(under(1, "", "salt"), (Cost{0, 1}));
  EXPECT_EQ(under(1, "other", ""), (Cost{0, 1}));
  EXPECT_EQ(under(2, "", ""), (Cost{0, 0}));
  engine_.clear_cache("");
  EXPECT_EQ(under(2, "other", ""), (Cost{0, 0}));
  EXPECT_EQ(under(2, "", ""), (Cost{0, 1}));
  engine_.clear_cache("");
  engine_.clear_cache("other");
  EXPECT_EQ(engine_.stats().cached_bytes, 0);
}

/// Failure 2.
TEST_P(Images, AndTextRunEightAtOnceInAQuantisedBoundedCacheThatKeepsNothing) {
  std::vector<EngineRequest> requests;
  for (int at = 0; at < 8; ++at) {
    PromptParts prompt = text(5 + at / 2);
    if (at % 3 != 0) prompt.image(at < 6 ? a_ : b_);
    requests.push_back(prompt.text(9, at).ask(20));
  }
  for (const int bound : {65536, 12}) {
    const EngineOptions options{.threads = 2, .prefix_cache = false, .kv_bits = 8, .max_kv_size = bound};
    Engine engine(model_, options);
    const std::vector<StreamUpdate> replies = run_together(engine, requests);
    expect_equal(replies, run_cold(model_, options, requests), "batched");
    const EngineStats stats = engine.stats();
    EXPECT_EQ(stats.encoded_tiles, count_tiles(requests));
    EXPECT_EQ(stats.cached_tokens, 0);
    EXPECT_EQ(stats.free_bytes, stats.total_bytes);
  }
}

TEST_P(Images, AreScoredAndPenalisedAsTheImageToken) {
  EngineRequest request = text(4).image(a_).text(3, 2).ask(8);
  request.score_prompt = true;
  request.sampling.repetition_penalty = 1.5F;
  EXPECT_EQ(cost_of(request), (Cost{0, 1}));
  EXPECT_EQ(cost_of(request), (Cost{0, 0}));
  std::vector<TokenId> reported = followed_by({request.prompt[0]}, run(engine_, request));
  reported.resize(request.prompt.size());
  EXPECT_EQ(reported, request.prompt);
}

TEST_P(Images, AreLetGoByTheTimeTheirRequestEnds) {
  for (const bool cancel : {false, true}) {
    EngineRequest request = text(4).image(random_image(vision_, kWide, 7)).ask(cancel ? 1500 : 1);
    const std::weak_ptr<const Image> pixels = request.images[0];
    Stream stream = engine_.submit(std::move(request));
    if (cancel) stream.cancel();
    stream.drain();
    EXPECT_TRUE(pixels.expired());
  }
}

TEST_P(Images, ThatDoNotMatchTheirPromptOrTheRecipeAreRefused) {
  const EngineRequest good = text(4).image(a_).text(3, 2).ask(1);
  const auto refusal = [&](const auto& change) {
    EngineRequest request = good;
    Image image = *a_;
    request.images = {{std::shared_ptr<Image>(), &image}};
    change(request, image);
    return error_of([&] { run(engine_, request); });
  };
  const auto needs = [&](int image) {
    return HasSubstr(fmt::format("tile 1 of image {}, which needs {}", image, vision_.grid(a_->shape.tile).pixels()));
  };
  EXPECT_THAT(refusal([](EngineRequest& request, Image&) { request.prompt[6] = 0; }),
              AllOf(HasSubstr("run of 2"), needs(1)));
  EXPECT_THAT(refusal([&](EngineRequest& request, Image&) { request.images.push_back(b_); }), needs(2));
  EXPECT_THAT(refusal([&](EngineRequest& request, Image&) { request.prompt.back() = vision_.token; }),
              HasSubstr("1 more"));
  EXPECT_THAT(refusal([](EngineRequest& request, Image&) { request.images[0].reset(); }), HasSubstr("null"));
  EXPECT_THAT(refusal([](EngineRequest&, Image& image) { image.shape.tile.width = 63; }), HasSubstr("63 x"));
  EXPECT_THAT(refusal([](EngineRequest&, Image& image) { image.shape.tile = {800, 800}; }), HasSubstr("model takes"));
  EXPECT_THAT(refusal([](EngineRequest&, Image& image) { image.tiles.pop_back(); }), HasSubstr("not an overview"));
  EXPECT_THAT(refusal([](EngineRequest&, Image& image) { image.tiles[0].rgb.resize(5); }), HasSubstr("in 5 bytes"));
  EXPECT_THAT(refusal([](EngineRequest&, Image& image) { image.digest = {}; }), HasSubstr("no digest"));

  // Without images, the token is like any other.
  EXPECT_EQ(refusal([](EngineRequest& request, Image&) { request.images.clear(); }), "no error");

  Engine blind(tiny_model("llama"), {});
  EngineRequest request = request_for({1}, 1);
  request.images = {a_};
  EXPECT_THAT(error_of([&] { blind.submit(request); }), HasSubstr("reads only text"));
}

TEST(RowsOfAnImage, MustEachEndWithATokenOfTextWhereTheModelHasOne) {
  Engine engine(tiny_model("mistral3"), {.threads = 1});
  const Vision vision = engine.info().vision.value_or(Vision());
  const EngineRequest good = PromptParts(vision).image(random_image(vision, kSmall, 1)).ask(1);
  const auto refusal_with = [&](int at, TokenId token) {
    EngineRequest request = good;
    request.prompt[at] = token;
    return error_of([&] { run(engine, request); });
  };
  EXPECT_EQ(refusal_with(3, 7), "no error");
  EXPECT_THAT(refusal_with(3, vision.token), HasSubstr("no token of text after row 1 of tile 1 of image 1"));
  EXPECT_THAT(refusal_with(5, 7), AllOf(HasSubstr("run of 1"), HasSubstr("a row of tile 1 of image 1, which needs 3")));
}

INSTANTIATE_TEST_SUITE_P(Families, Images, ::testing::Values("smolvlm", "qwen3_5_vision"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace quire::testing
