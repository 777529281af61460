// Token ids and logprobs are compared for equality, always with the same request alone and cold.

#include <gtest/gtest.h>

#include "engine/harness.h"

namespace quire::testing {
namespace {

class WeightFormats : public ::testing::TestWithParam<std::pair<const char*, Quantize>> {};

TEST_P(WeightFormats, GiveTheSameBitsInAnyBatchAtAnyThreadCountAndChunkSizeAndAfterAPreemption) {
  const std::filesystem::path model = tiny_model(GetParam().first);
  EngineOptions options{.quantize = GetParam().second, .max_context = 640, .prefix_cache = false};
  std::vector<EngineRequest> requests(32);
  for (int at = 0; at < 32; ++at) {
    requests[at] = request_for(random_tokens(at == 1 ? 520 : 1 + at * at / 4, at), 40, at);
  }
  const std::vector<StreamUpdate> cold = run_cold(model, options, requests);

  for (const auto& [threads, chunk] : {std::pair{1, 5}, {2, 1}, {2, 512}, {3, 33}}) {
    options.threads = threads;
    options.prefill_step_size = chunk;
    Engine engine(model, options);
    for (const int batch : {2, 3, 7, 32}) {
      expect_equal(run_together(engine, {requests.begin(), requests.begin() + batch}), cold, "batched");
    }
  }
  options.cache_memory = smallest_pool(model, options);
  Engine tight(model, options);
  expect_equal(run_together(tight, requests), cold, "preempted");
  EXPECT_GT(tight.stats().preemptions, 0);
}

INSTANTIATE_TEST_SUITE_P(
    Exactness, WeightFormats,
    ::testing::Values(std::pair{"llama_odd", Quantize::as_stored}, std::pair{"mistral", Quantize::as_stored},
                      std::pair{"qwen3", Quantize::as_stored}, std::pair{"qwen2", Quantize::q8_0},
                      std::pair{"llama_odd", Quantize::q4_0}, std::pair{"gpt_oss_mxfp4", Quantize::as_stored},
                      std::pair{"qwen3_5_moe", Quantize::q8_0}, std::pair{"qwen3_moe_odd", Quantize::q4},
                      std::pair{"glm_moe_dsa", Quantize::as_stored}, std::pair{"nemotron_h_moe", Quantize::q8_0}),
    [](const auto& test) { return fmt::format("{}_{}", test.param.first, test.index); });

/// A model, its KV bits, and whether it is bounded.
class CacheProduct : public ::testing::TestWithParam<std::tuple<const char*, int, bool>> {
 protected:
  static constexpr int kReply = 36;

  CacheProduct() {
    const auto [name, bits, bounded] = GetParam();
    model_ = tiny_model(name);
    options_ = {.threads = 2, .max_context = 340, .kv_bits = bits};
    if (bounded) options_.max_kv_size = 70;
  }

  /// Pages have 32 tokens, the windows 40, the bound 70 with 4 kept, and attention's segments 256.
  static std::vector<EngineRequest> requests_at_every_edge() {
    std::vector<EngineRequest> requests;
    for (const int edge : {2, 32, 40, 64, 67, 70, 72, 96, 256}) {
      for (const int length : {edge - 1, edge, edge + 1}) {
        EngineRequest& request = requests.emplace_back(request_for(random_tokens(length, 1), kReply, length));
        request.prompt[0] = static_cast<TokenId>(requests.size());
        request.chat.messages = {TokenIndex((length + 1) / 2)};
      }
    }
    // These two cannot both finish in the smallest pool without a preemption.
    requests[0].max_tokens = requests[1].max_tokens = 260;
    return requests;
  }

  std::filesystem::path model_;
  EngineOptions options_;
};

TEST_P(CacheProduct, EveryCellEqualsColdAndEveryWarmCellShowsItsHit) {
  const std::vector<EngineRequest> requests = requests_at_every_edge();
  const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);

  // Each conversation goes on twice: from the end of its reply, and from an edit of the message that starts in
  // the middle of its prompt.
  std::vector<EngineRequest> sequels;
  std::vector<int> reusable;
  for (std::size_t at = 0; at < requests.size(); ++at) {
    const std::vector<TokenId> whole = followed_by(requests[at].prompt, cold[at]);
    sequels.push_back(request_for(whole, 3));
    reusable.push_back(static_cast<int>(whole.size()) - 1);
    const int kept = requests[at].chat.messages[0].value();
    sequels.push_back(request_for({whole.begin(), whole.begin() + kept + 9}, 3));
    sequels.back().prompt[kept] = (whole[kept] + 1) % kTinyVocabulary;
    reusable.push_back(kept);
  }
  const std::vector<StreamUpdate> cold_sequels = run_cold(model_, options_, sequels);

  for (const int chunk : {1, 31, 512}) {
    for (const bool batched : {false, true}) {
      SCOPED_TRACE(fmt::format("chunks of {}, {}", chunk, batched ? "batched" : "alone"));
      options_.prefill_step_size = chunk;
      Engine engine(model_, options_);
      const auto serve = [&](const std::vector<EngineRequest>& some) {
        return batched ? run_together(engine, some) : run_one_by_one(engine, some);
      };
      expect_equal(serve(requests), cold, "cold");

      const std::vector<StreamUpdate> again = serve(requests);
      expect_equal(again, cold, "warm");
      for (std::size_t at = 0; at < again.size(); ++at) {
        EXPECT_EQ(again[at].cached_tokens, requests[at].prompt.size() - 1);
      }

      const std::vector<StreamUpdate> continued = serve(sequels);
      expect_equal(continued, cold_sequels, "continued or edited");
      for (std::size_t at = 0; at < continued.size(); ++at) EXPECT_EQ(continued[at].cached_tokens, reusable[at]);
      EXPECT_EQ(engine.stats().used_bytes, 0);
    }

    EngineOptions tight = options_;
    tight.cache_memory = smallest_pool(model_, tight) + state_bytes(model_, tight);
    for (const bool prefix_cache : {false, true}) {
      tight.prefix_cache = prefix_cache;
      Engine engine(model_, tight);
      expect_equal(run_together(engine, requests), cold, "preempted");
      EXPECT_GT(engine.stats().preemptions, 0);
      EXPECT_EQ(engine.stats().used_bytes, 0);
    }
  }
}

std::string name_of_cell(const ::testing::TestParamInfo<CacheProduct::ParamType>& test) {
  const auto [name, bits, bounded] = test.param;
  return fmt::format("{}_{}_bits_{}", name, bits, bounded ? "bounded" : "unbounded");
}

INSTANTIATE_TEST_SUITE_P(Exactness, CacheProduct,
                         ::testing::Combine(::testing::Values("llama", "mistral", "gemma3", "gpt_oss", "qwen3_5",
                                                              "glm_moe_dsa"),
                                            ::testing::Values(16, 8, 4), ::testing::Bool()),
                         name_of_cell);

INSTANTIATE_TEST_SUITE_P(OtherFamilies, CacheProduct,
                         ::testing::Values(std::tuple{"lfm2", 16, false}, std::tuple{"qwen3_5_moe", 8, true},
                                           std::tuple{"glm4_moe_lite", 8, true}, std::tuple{"gemma4", 4, true},
                                           std::tuple{"ministral3", 16, true}, std::tuple{"granite_hybrid", 8, true},
                                           std::tuple{"nemotron_h", 16, false}),
                         name_of_cell);

/// The cells above cover each kind of state at length. This covers every family that shares one of those kinds.
class EachFamily : public ::testing::TestWithParam<const char*> {};

TEST_P(EachFamily, EqualsColdInABatchFromTheCacheAndAfterAPreemption) {
  const std::filesystem::path model = tiny_model(GetParam());
  std::vector<EngineRequest> requests;
  for (const int length : {2, 3, 31, 41, 65, 97}) {
    const int reply = length < 4 ? 120 : length < 32 ? 40 : 8;
    requests.push_back(request_for(random_tokens(length, length), reply, length));
  }
  for (EngineOptions options : {EngineOptions{}, {.kv_bits = 8, .max_kv_size = 70}}) {
    options.max_context = 128;
    const std::vector<StreamUpdate> cold = run_cold(model, options, requests);
    options.threads = 2;
    options.prefill_step_size = 31;
    Engine engine(model, options);
    expect_equal(run_together(engine, requests), cold, "batched");
    const std::vector<StreamUpdate> warm = run_together(engine, requests);
    expect_equal(warm, cold, "warm");
    for (std::size_t at = 0; at < warm.size(); ++at) EXPECT_EQ(warm[at].cached_tokens, requests[at].prompt.size() - 1);

    options.cache_memory = smallest_pool(model, options) + state_bytes(model, options);
    Engine tight(model, options);
    expect_equal(run_together(tight, requests), cold, "preempted");
    EXPECT_GT(tight.stats().preemptions, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Exactness, EachFamily,
                         ::testing::Values("mixtral", "smollm3", "phi3", "granite", "granitemoe", "granite_hybrid_odd",
                                           "nemotron_h_odd", "lfm2_moe", "qwen3_next", "glm4_moe", "minimax_m2",
                                           "deepseek_v3", "deepseek_v32"),
                         [](const auto& test) { return std::string(test.param); });

/// Failure 2.
TEST(Exactness, ARequestJoinsARunningBatchWhoseQuantisedBoundedCacheHasWrapped) {
  const EngineOptions options{.threads = 2, .kv_bits = 8, .max_kv_size = 48};
  const std::vector requests{request_for(random_tokens(130, 1), 1500), request_for(random_tokens(75, 2), 60)};
  Engine engine(tiny_model("gemma3"), options);

  // Its reader stops at the first token, so the first request is still there when the second joins.
  Stream running = engine.submit(requests[0]);
  const StreamUpdate start = running.wait();
  const StreamUpdate joined = run(engine, requests[1]);
  StreamUpdate rest = running.drain();
  rest.tokens.insert(rest.tokens.begin(), start.tokens.begin(), start.tokens.end());
  expect_equal({rest, joined}, run_cold(tiny_model("gemma3"), options, requests), "joined");
}

/// Failure 3.
TEST(Exactness, ANewConversationBehindTheSameSystemPromptHoldsNothingOfTheLast) {
  for (const char* name : {"llama", "gpt_oss", "qwen3_5", "lfm2", "glm_moe_dsa", "gemma4"}) {
    SCOPED_TRACE(name);
    const std::vector<TokenId> system = random_tokens(75, 1);
    Engine engine(tiny_model(name), {});
    std::vector<TokenId> chat = system;
    for (TokenId turn = 0; turn < 3; ++turn) {
      const int history = static_cast<int>(chat.size());
      chat.insert(chat.end(), 11, turn);
      EngineRequest request = request_for(chat, 20);
      request.chat.messages = {TokenIndex(75)};
      const StreamUpdate reply = run(engine, request);
      EXPECT_EQ(reply.cached_tokens, turn == 0 ? 0 : history - 1);
      expect_equal({reply}, run_cold(tiny_model(name), {}, {request}), "a turn");
      chat = followed_by(chat, reply);
    }
    EngineRequest fresh = request_for(system, 20);
    fresh.prompt.insert(fresh.prompt.end(), 5, 99);
    for (const EngineRequest& request : {fresh, request_for(chat, 20)}) {
      const StreamUpdate reply = run(engine, request);
      EXPECT_EQ(reply.cached_tokens, request.prompt == chat ? chat.size() - 1 : system.size());
      expect_equal({reply}, run_cold(tiny_model(name), {}, {request}), "after the chat");
    }
  }
}

TEST(Exactness, ABoundChangesNothingUntilItIsReached) {
  const std::vector requests{request_for(random_tokens(200, 1), 100)};
  expect_equal(run_cold(tiny_model("qwen2"), {.max_kv_size = 300}, requests),
               run_cold(tiny_model("qwen2"), {}, requests), "bounded");
}

TEST(Exactness, ChoicesOfOneRequestComputeTheirPromptOnceAndDiffer) {
  std::vector choices(4, request_for(random_tokens(100, 1), 20));
  for (int choice = 0; choice < 4; ++choice) choices[choice].sampling.choice = choice;
  for (const char* name : {"llama", "qwen3_5"}) {
    Engine engine(tiny_model(name), {});
    const std::vector<StreamUpdate> replies = run_together(engine, choices);
    expect_equal(replies, run_cold(tiny_model(name), {}, choices), name);
    EXPECT_EQ(engine.stats().computed_tokens, 99 + 4 * 20) << name;
    EXPECT_NE(replies[0].tokens, replies[1].tokens) << name;
  }
}

TEST(Exactness, RawPromptsShareRecurrentStateUpToWhereTheyPart) {
  std::vector requests(4, request_for(random_tokens(300, 1), 10));
  for (TokenId at = 0; at < 4; ++at) requests[at].prompt.insert(requests[at].prompt.end(), 30, at);
  for (const char* name : {"qwen3_5", "lfm2"}) {
    const std::vector<StreamUpdate> cold = run_cold(tiny_model(name), {}, requests);
    Engine together(tiny_model(name), {});
    expect_equal(run_together(together, requests), cold, name);
    EXPECT_EQ(together.stats().computed_tokens, 300 + 4 * 39) << name;

    // One at a time, only the second shows where they part.
    Engine in_turn(tiny_model(name), {});
    const std::vector<StreamUpdate> replies = run_one_by_one(in_turn, requests);
    expect_equal(replies, cold, name);
    EXPECT_EQ(replies[2].cached_tokens, 300) << name;
  }
}

TEST(Exactness, SequencesThatSharePagesShareTheirPassesAndChangeNoBit) {
  // They part within the first, second and third segment, and end in different ones.
  const std::vector<TokenId> text = random_tokens(700, 1);
  std::vector<EngineRequest> requests;
  for (const int shared : {200, 256, 300, 511, 512, 520, 700, 700, 700, 700, 700, 700, 700, 700}) {
    EngineRequest& request = requests.emplace_back(request_for({text.begin(), text.begin() + shared}, 70));
    request.prompt.insert(request.prompt.end(), requests.size(), static_cast<TokenId>(requests.size()));
  }
  for (const auto& [name, bits] : {std::pair{"llama", 16}, {"gpt_oss", 4}}) {
    const EngineOptions options{.threads = 2, .kv_bits = bits, .max_kv_size = 750};
    Engine engine(tiny_model(name), options);
    const std::vector<StreamUpdate> replies = run_together(engine, requests);
    expect_equal(replies, run_cold(tiny_model(name), options, requests), name);
    EXPECT_EQ(replies.back().cached_tokens, 700) << name;
  }
}

TEST(Exactness, ACachedPromptIsScoredAgainInFull) {
  const EngineRequest request = scoring(random_tokens(200, 1));
  for (const char* name : {"gemma3", "qwen3_5"}) {
    Engine engine(tiny_model(name), {});
    run(engine, request_for(request.prompt, 5));
    EXPECT_EQ(run(engine, request_for(request.prompt, 5)).cached_tokens, 199) << name;
    const StreamUpdate scored = run(engine, request);
    EXPECT_EQ(scored.tokens.size(), 199) << name;
    expect_equal({scored}, run_cold(tiny_model(name), {}, {request}), name);
  }
}

TEST(Exactness, TenantsAndSaltsKeepCachesApart) {
  EngineRequest request = request_for(random_tokens(50, 1), 5);
  const std::vector<StreamUpdate> cold = run_cold(tiny_model("llama"), {}, {request});
  Engine engine(tiny_model("llama"), {});
  const auto reused = [&](const char* tenant, const char* salt) {
    request.tenant = tenant;
    request.cache_salt = salt;
    const StreamUpdate reply = run(engine, request);
    expect_equal({reply}, cold, "salted");
    return reply.cached_tokens;
  };
  EXPECT_EQ((std::array{reused("", "a"), reused("", "b"), reused("a", ""), reused("x", "a"), reused("", "a")}),
            (std::array{0, 0, 0, 0, 49}));
  EXPECT_GT(engine.clear_cache("").freed_bytes, 0);
  EXPECT_EQ((std::array{reused("", "a"), reused("", "b"), reused("x", "a")}), (std::array{0, 0, 49}));
}

}  // namespace
}  // namespace quire::testing
