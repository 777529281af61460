#include <map>

#include <gmock/gmock.h>

#include "base/files.h"
#include "engine/drafts.h"
#include "engine/images.h"
#include "engine/setup/plan.h"
#include "sampling/model_proposer.h"
#include "sampling/ngram_proposer.h"

namespace quire::testing {
namespace {

/// Greedy and sampled, with replies that cross pages.
std::vector<EngineRequest> drafted_requests(int reply = 45) {
  std::vector<EngineRequest> requests;
  for (unsigned seed = 0; seed < 3; ++seed) {
    requests.push_back(request_for(random_tokens(3 + 29 * seed, seed), reply, seed));
    requests.back().sampling.temperature = 0.6F * static_cast<float>(seed);
  }
  return with_forced_drafts(requests);
}

EngineOptions drafted_by(const std::string& draft, EngineOptions options = {.threads = 2, .max_context = 200}) {
  options.draft_model = tiny_model(draft);
  return options;
}

std::vector<std::string> all_tiny_models() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture("models")))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

class OwnDraft : public ::testing::TestWithParam<std::string> {};

// Only a draft that has all of its state, and the model's random numbers, is right every time.
TEST_P(OwnDraft, IsAlwaysRightAndChangesNoBit) {
  const std::filesystem::path model = tiny_model(GetParam());
  const std::vector<EngineRequest> requests = drafted_requests();
  const EngineOptions options = drafted_by(GetParam());
  const std::vector<StreamUpdate> cold = run_cold(model, options, requests);

  Engine engine(model, options);
  expect_equal(run_together(engine, requests), cold, "batched");
  const std::vector<StreamUpdate> warm = run_one_by_one(engine, requests);
  expect_equal(warm, cold, "warm");
  EXPECT_GT(warm.back().cached_tokens, 0);
  const EngineStats stats = engine.stats();
  // Only half of the tokens are sure of drafts: in the batch, prefill may take their room.
  EXPECT_GT(stats.accepted_tokens, stats.generated_tokens / 4);
  EXPECT_EQ(stats.accepted_tokens, stats.drafted_tokens);
  EXPECT_EQ(stats.used_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, OwnDraft, ::testing::ValuesIn(all_tiny_models()),
                         [](const auto& test) { return test.param; });

/// A model, its draft, their KV bits, and whether the model is bounded.
class OtherDraft : public ::testing::TestWithParam<std::tuple<const char*, const char*, int, bool>> {};

TEST_P(OtherDraft, ChangesNoBitInAnyPool) {
  const auto [name, draft, bits, bounded] = GetParam();
  EngineOptions options = drafted_by(draft, {.threads = 2, .max_context = 200, .kv_bits = bits});
  if (bounded) options.max_kv_size = 70;
  std::vector<EngineRequest> requests = drafted_requests(130);
  requests[1].sampling.frequency_penalty = 0.5F;
  requests[2].sampling.logit_bias = {{7, 3}};
  if (const std::optional<Vision> vision = Engine(tiny_model(name), {}).info().vision) {
    requests.push_back(PromptParts(*vision).text(9, 1).image(random_image(*vision, {64, 48}, 1)).text(5, 2).ask(40));
    requests = with_forced_drafts(requests);
  }
  const std::vector<StreamUpdate> cold = run_cold(tiny_model(name), options, requests);

  const std::size_t least = smallest_pool(tiny_model(name), options);
  for (const std::size_t bytes : {least, least * 3 / 2, 3 * least, 100 * least}) {
    options.cache_memory = bytes;
    Engine engine(tiny_model(name), options);
    expect_equal(run_together(engine, requests), cold, "batched");
    expect_equal(run_one_by_one(engine, requests), cold, "alone");
    EXPECT_EQ(engine.stats().used_bytes, 0);
    if (bytes == 100 * least) {
      EXPECT_GT(engine.stats().drafted_tokens, engine.stats().generated_tokens);
    }
    engine.clear_cache("");
    EXPECT_EQ(engine.stats().free_bytes, engine.stats().total_bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Pairs, OtherDraft,
                         ::testing::Values(std::tuple{"llama", "qwen3_5_moe", 16, false},
                                           std::tuple{"qwen3_5", "gemma4", 8, true},
                                           std::tuple{"glm_moe_dsa", "gpt_oss", 4, false},
                                           std::tuple{"gemma3_siglip", "deepseek_v32", 16, true},
                                           std::tuple{"qwen3_vl", "nemotron_h", 16, false}),
                         [](const auto& test) { return std::get<0>(test.param); });

std::map<std::string, std::string> records_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> records;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const Mapping bytes = map_file(entry.path());
    records[entry.path().lexically_relative(folder)] = std::string_view(bytes.as<const char>(), bytes.size());
  }
  return records;
}

// Each draft has a larger layer than its model, so the pool's blocks are larger too.
TEST(DraftModel, LeavesTheSameRecordsOnDisk) {
  for (const char* name : {"deepseek_v3", "lfm2"}) {
    const std::array<ScratchFolder, 2> folders;
    const std::vector<EngineRequest> requests = drafted_requests();
    const auto run_on = [&](const ScratchFolder& folder, EngineOptions options) {
      options.tiers.cache_dir = folder.path();
      Engine engine(tiny_model(name), options);
      return run_one_by_one(engine, requests);
    };
    const std::vector<StreamUpdate> cold = run_on(folders[0], {.speculate = Speculate::off});
    run_on(folders[1], drafted_by("gemma4"));
    EXPECT_GT(records_in(folders[0].path()).size(), 3);
    EXPECT_TRUE(records_in(folders[0].path()) == records_in(folders[1].path())) << name;

    const std::vector<StreamUpdate> restored = run_on(folders[0], drafted_by("gemma4"));
    expect_equal(restored, cold, name);
    EXPECT_EQ(restored.back().cached_tokens, requests.back().prompt.size() - 1);
  }
}

TEST(DraftModel, CostsNoHitInASmallPool) {
  std::vector<EngineRequest> requests;
  for (const unsigned seed : {0, 1, 2, 0, 3, 1, 4, 0, 2, 4, 5, 6, 0, 1, 6}) {
    requests.push_back(request_for(random_tokens(70, seed), 20, seed));
  }
  const auto hits_with = [&](EngineOptions options) {
    options.cache_memory = 3 * smallest_pool(tiny_model("llama"), {.max_context = 100});
    Engine engine(tiny_model("llama"), options);
    const std::vector<StreamUpdate> replies = run_one_by_one(engine, with_forced_drafts(requests));
    expect_equal(replies, run_cold(tiny_model("llama"), {}, requests), "in a small pool");
    EXPECT_GT(engine.stats().evicted_bytes, 0);
    std::vector<int> hits(replies.size());
    std::ranges::transform(replies, hits.begin(), &StreamUpdate::cached_tokens);
    return hits;
  };
  const std::vector<int> hits = hits_with({.speculate = Speculate::off});
  EXPECT_THAT(hits, ::testing::Contains(69));
  EXPECT_EQ(hits_with(drafted_by("llama", {})), hits);
}

TEST(DraftModel, KeepsItsShareOfALargePoolThatIsFull) {
  const std::size_t page = 32 * Engine(tiny_model("llama"), {}).info().bytes_per_token;
  Engine engine(tiny_model("llama"), drafted_by("llama", {.cache_memory = 16 * 20 * page}));
  for (unsigned seed = 0; engine.stats().evicted_bytes == 0; ++seed)
    run(engine, request_for(random_tokens(500, seed), 1));

  const EngineStats before = engine.stats();
  const std::vector<EngineRequest> requests = drafted_requests();
  expect_equal(run_one_by_one(engine, requests), run_cold(tiny_model("llama"), {}, requests), "in a full pool");
  const EngineStats after = engine.stats();
  EXPECT_GT(after.accepted_tokens - before.accepted_tokens, (after.generated_tokens - before.generated_tokens) / 2);
  EXPECT_THAT(after.draft_bytes, ::testing::AllOf(::testing::Gt(0), ::testing::Le(after.total_bytes / 16)));
}

TEST(DraftModel, ItsPagesAreReusedWithinATenantAndGoWithIt) {
  Engine engine(tiny_model("llama"), drafted_by("llama"));
  const auto bytes_after = [&](const char* tenant) {
    EngineRequest request = drafted_requests().back();
    request.tenant = tenant;
    run(engine, request);
    return engine.stats().draft_bytes;
  };
  const std::size_t one = bytes_after("a");
  EXPECT_EQ(one, 3 * 32 * engine.info().bytes_per_token);
  EXPECT_EQ(bytes_after("a"), one);
  EXPECT_EQ(bytes_after("b"), 2 * one);
  engine.clear_cache("a");
  EXPECT_EQ(engine.stats().draft_bytes, one);
}

TEST(DraftModel, ComputesOnlyTheFirstPageAndTheEndOfALongPrompt) {
  const std::vector requests = with_forced_drafts({request_for(random_tokens(1900, 1), 40)});
  Engine engine(tiny_model("llama"), drafted_by("llama", {}));
  expect_equal(run_one_by_one(engine, requests), run_cold(tiny_model("llama"), {}, requests), "after a long prompt");
  EXPECT_GT(engine.stats().drafted_tokens, 0);
  const auto tokens = static_cast<int>(engine.stats().draft_bytes / engine.info().bytes_per_token);
  EXPECT_NEAR(tokens, 32 + 1024 + 40, 32);
}

TEST(DraftModel, IsCountedInThePlan) {
  const EngineOptions options = drafted_by("qwen3");
  const std::size_t planned = plan_memory(tiny_model("llama"), options).weight_bytes;
  EXPECT_EQ(planned, Engine(tiny_model("llama"), options).info().weight_bytes);
  EXPECT_GT(planned, plan_memory(tiny_model("llama"), {}).weight_bytes);
}

TEST(DraftModel, OfAnotherVocabularyIsRefused) {
  const ScratchFolder draft;
  std::filesystem::copy(tiny_model("llama"), draft.path());
  Json tokenizer = read_json_file(draft.path() / "tokenizer.json");
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  draft.write("tokenizer.json", tokenizer.dump());
  EXPECT_THAT(error_of([&] { Engine(tiny_model("llama"), {.draft_model = draft.path()}); }),
              ::testing::ContainsRegex("another vocabulary: its token [0-9]+ is \"b\", and the model's \"a\""));
}

TEST(ModelProposer, LearnsWhatTheDraftsConfidenceIsWorth) {
  const auto chance_after = [](bool is_right) {
    ModelProposer proposer(/*is_greedy=*/true, nullptr);
    std::vector<TokenId> tokens{1};
    Draft draft;
    for (int step = 0; step < 50; ++step) {
      proposer.propose(tokens, 4, draft);
      proposer.take(0, 5, 0.5F, draft);
      tokens.push_back(is_right ? 5 : 6);
    }
    return std::pair(draft.chances[0], proposer.acceptance());
  };
  EXPECT_THAT(chance_after(true), ::testing::Pair(::testing::Gt(0.9), ::testing::Gt(0.9)));
  EXPECT_THAT(chance_after(false), ::testing::Pair(::testing::Lt(0.15), ::testing::Lt(0.15)));
}

TEST(ModelProposer, LeavesALookupThatPromisesMore) {
  ModelProposer proposer(/*is_greedy=*/true, std::make_unique<NgramProposer>(kUnlimited));
  Draft draft;
  proposer.propose(std::vector<TokenId>{1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4, 5}, 2, draft);
  proposer.take(0, 9, 0.3F, draft);
  EXPECT_EQ(draft.tokens[0], 6);
  proposer.take(0, 9, 1, draft);
  proposer.take(1, 9, 1, draft);
  EXPECT_EQ(draft.tokens[0], 9);
}

}  // namespace
}  // namespace quire::testing
