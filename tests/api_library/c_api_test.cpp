#include <future>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <quire/c_api.h>

#include "support/support.h"

namespace quire::testing {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kEndless = R"({"prompt": [5], "max_tokens": 900000, "ignore_eos": true})";

quire_models* open_tiny(std::string_view more = R"("max_kv_size": 64, "max_context": 1000000)") {
  const std::string options =
      fmt::format(R"({{"models": ["{}"], "threads": 1, {}}})", fixture("models/llama").string(), more);
  return quire_open(options.c_str(), nullptr, nullptr);
}

quire_request* post(quire_models* models, std::string_view body) {
  return quire_send(models, "POST", "/v1/completions", body.data(), body.size());  // NOLINT(*-stringview-data-usage)
}

/// Each event's status and data.
std::vector<std::pair<int, std::string>> read_to_end(quire_request* request) {
  std::vector<std::pair<int, std::string>> events;
  for (quire_event event{}; quire_read(request, -1, &event) == QUIRE_EVENT;) {
    events.emplace_back(event.status, std::string(event.data, event.size));
  }
  quire_finish(request);
  return events;
}

TEST(CApi, NamesABadOption) {
  for (const auto& [option, cause] : {std::pair{R"("kv_bits": 3)", "--kv-bits is 3"},
                                      {R"("kvbits": 8)", "'kvbits' is not an option"},
                                      {R"("cache_memory": "much")", "'cache_memory' must be"},
                                      {R"("quantize": "q1")", "q8_0"},
                                      {"]", "JSON"}}) {
    EXPECT_EQ(open_tiny(option), nullptr);
    EXPECT_THAT(quire_last_error(), HasSubstr(cause));
  }
}

TEST(CApi, ManyThreadsGetTheSameReplyAndAStreamComesAsEvents) {
  quire_models* models = open_tiny();
  const auto choices = [&] {
    const std::string reply =
        read_to_end(post(models, R"({"prompt": "A quire", "seed": 1, "logprobs": 1})")).at(0).second;
    return reply.substr(reply.find("choices"), reply.find("usage") - reply.find("choices"));
  };
  const std::string alone = choices();
  std::vector<std::future<std::string>> others(4);
  for (auto& other : others) other = std::async(std::launch::async, choices);
  for (auto& other : others) EXPECT_EQ(other.get(), alone);

  const auto events =
      read_to_end(post(models, R"({"prompt": "A", "stream": true, "logprobs": 0, "ignore_eos": true})"));
  EXPECT_GT(events.size(), 16);
  EXPECT_THAT(events.back().second, HasSubstr(R"("finish_reason":"length")"));
  EXPECT_EQ(read_to_end(quire_send(models, "GET", "/v1/nothing", nullptr, 0)).at(0).first, 404);
  quire_close(models);
}

TEST(CApi, AnOpenRequestEndsWhenItIsCancelledOrItsModelsAreClosed) {
  quire_models* models = open_tiny();
  quire_request* cancelled = post(models, kEndless);
  quire_request* outliving = post(models, kEndless);
  quire_finish(post(models, kEndless));
  quire_event event{};
  EXPECT_EQ(quire_read(cancelled, 20, &event), QUIRE_TIMEOUT);
  quire_cancel(cancelled);
  EXPECT_THAT(read_to_end(cancelled).at(0).second, ::testing::ContainsRegex("abort|request_cancelled"));
  quire_close(models);
  EXPECT_EQ(read_to_end(outliving).at(0).first, 503);
}

}  // namespace
}  // namespace quire::testing
