#pragma once

#include <ostream>
#include <random>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "engine/engine.h"
#include "support/support.h"

namespace quire {

inline std::ostream& operator<<(std::ostream& out, const TokenEvent& event) {
  return out << fmt::format("{}:{}", event.token, event.logprob);
}

namespace testing {

inline constexpr DeviceChoice kVulkan{DeviceChoice::Kind::vulkan};

/// Every tiny model has at least these tokens.
inline constexpr int kTinyVocabulary = 300;

inline std::filesystem::path tiny_model(const std::string& name) {
  return fixture("models/" + name);
}

inline std::vector<TokenId> random_tokens(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % kTinyVocabulary);
  return tokens;
}

/// A sampled reply of exactly `length` tokens, with logprobs.
inline EngineRequest request_for(std::vector<TokenId> prompt, int length, unsigned seed = 1) {
  return {
      .prompt = std::move(prompt), .sampling = {.seed = seed}, .max_tokens = length, .ignore_eos = true, .logprobs = 2};
}

/// Only the logprobs of the prompt's own tokens.
inline EngineRequest scoring(std::vector<TokenId> prompt) {
  return {.prompt = std::move(prompt), .max_tokens = 0, .logprobs = 0, .score_prompt = true};
}

inline StreamUpdate run(Engine& engine, EngineRequest request) {
  return engine.submit(std::move(request)).drain();
}

inline std::vector<StreamUpdate> run_together(Engine& engine, std::vector<EngineRequest> requests) {
  std::vector<StreamUpdate> replies;
  for (Stream& stream : engine.submit(std::move(requests))) replies.push_back(stream.drain());
  return replies;
}

inline void expect_equal(const std::vector<StreamUpdate>& replies, const std::vector<StreamUpdate>& cold,
                         const char* how) {
  for (std::size_t at = 0; at < replies.size(); ++at) {
    ASSERT_EQ(replies[at].finish, FinishReason::length) << how << ", request " << at;
    ASSERT_EQ(replies[at].tokens, cold[at].tokens) << how << ", request " << at;
  }
}

inline std::vector<StreamUpdate> run_one_by_one(Engine& engine, const std::vector<EngineRequest>& requests) {
  std::vector<StreamUpdate> replies;
  replies.reserve(requests.size());
  for (const EngineRequest& request : requests) replies.push_back(run(engine, request));
  return replies;
}

/// Each request alone, on one thread, with no cache and no drafts: what every other run must equal.
inline std::vector<StreamUpdate> run_cold(const std::filesystem::path& model, EngineOptions options,
                                          const std::vector<EngineRequest>& requests) {
  options.threads = 1;
  options.prefix_cache = false;
  options.speculate = Speculate::off;
  options.cache_memory.reset();
  options.prefill_step_size.reset();
  Engine engine(model, options);
  return run_one_by_one(engine, requests);
}

/// The prompt and then the reply.
inline std::vector<TokenId> followed_by(std::vector<TokenId> prompt, const StreamUpdate& reply) {
  for (const TokenEvent& event : reply.tokens) prompt.push_back(event.token);
  return prompt;
}

/// The smallest --cache-memory that start-up accepts, as its refusal of a smaller one says.
inline std::size_t smallest_pool(const std::filesystem::path& model, EngineOptions options) {
  options.cache_memory = 1;
  const std::string refusal = error_of([&] { Engine engine(model, options); });
  return std::stoull(refusal.substr(refusal.find('(', refusal.find("needs")) + 1));
}

/// Of one recurrent state. Without room for a second, requests would take turns and never be preempted.
inline std::size_t state_bytes(const std::filesystem::path& model, EngineOptions options) {
  options.max_context = 1;
  return smallest_pool(model, options) - 2 * 32 * Engine(model, options).info().bytes_per_token;
}

}  // namespace testing
}  // namespace quire
