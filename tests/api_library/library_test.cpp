#include <algorithm>
#include <future>
#include <stdexcept>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <quire/quire.h>

#include "support/support.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using End = ReplySummary::End;

Llm tiny_llm(const EngineOptions& options = {}) {
  return Llm(fixture("models/llama"), options);
}

std::string text_of(ReplyStream& reply) {
  std::string text;
  while (const std::optional<ReplyPiece> piece = reply.next()) text += piece->text;
  return text;
}

std::string text_of(ReplyStream&& reply) {
  return text_of(reply);
}

std::vector<ChatMessage> chat_about(int number) {
  return {{"system", "You count the sheets of every quire, and say what is missing."},
          {"user", "Sheet " + std::to_string(number)}};
}

TEST(Library, AReplyPicksItsAdapterByName) {
  const Llm llm = tiny_llm({.adapters = {{"tuned", fixture("adapters/llama")}}});
  const auto reply = [](const Llm& model, const std::string& adapter) {
    return text_of(model.chat(chat_about(1), {.max_tokens = 40, .seed = 1, .adapter = adapter}));
  };
  EXPECT_EQ(reply(llm, ""), reply(tiny_llm(), ""));
  EXPECT_NE(reply(llm, "tuned"), reply(llm, ""));
  EXPECT_THAT([&] { reply(llm, "other"); }, ThrowsMessage<std::runtime_error>(HasSubstr("'adapter'")));
}

TEST(Library, SendsAnyRequestOfTheServer) {
  EventStream chat = tiny_llm().send(
      "POST", "/v1/chat/completions",
      R"({"messages": [{"role": "user", "content": "Hi"}], "logprobs": true, "structured_outputs": {"choice": ["yes"]}})");
  const Event reply = chat.next().value_or(Event{0});
  EXPECT_EQ(reply.status, 200);
  EXPECT_THAT(reply.data, AllOf(HasSubstr(R"("content":"yes")"), HasSubstr(R"("logprob":)")));
  EXPECT_FALSE(chat.next());

  const Event refusal = tiny_llm().send("POST", "/v1/messages", "{}").next().value_or(Event{0});
  EXPECT_EQ(refusal.status, 400);
  EXPECT_THAT(refusal.data, HasSubstr("'messages'"));
}

TEST(Library, AStreamOfEventsEndsWhenAnotherThreadCancelsIt) {
  const Llm llm = tiny_llm({.max_context = 1'000'000, .max_kv_size = 64});
  EventStream stream = llm.send("POST", "/v1/responses", R"({"input": "Hi", "ignore_eos": true, "stream": true})");
  EXPECT_EQ(stream.next().value_or(Event{}).name, "response.created");
  const std::jthread cancelling([&] { stream.cancel(); });
  Event last;
  while (std::optional<Event> event = stream.next()) last = *std::move(event);
  EXPECT_THAT(last.data, HasSubstr(R"("usage":{)"));
}

TEST(Library, AReplyThrowsTheCauseIfTheModelsFileHasBeenCut) {
  const ScratchFolder folder;
  std::filesystem::copy(fixture("models/llama"), folder.path());
  const Llm llm(folder.path(), {.weight_memory = 1024});
  std::filesystem::resize_file(folder.path() / "model.safetensors", 1000);
  EXPECT_THAT([&] { text_of(llm.complete("Sheet")); }, ThrowsMessage<std::runtime_error>(HasSubstr("has been cut")));
}

TEST(Library, RepliesOnManyThreadsShareOneCacheAndEqualColdOnes) {
  const ReplySettings settings{.max_tokens = 20, .seed = 7};
  const Llm llm = tiny_llm();
  text_of(llm.chat(chat_about(9), settings));
  std::vector<std::future<std::pair<std::string, ReplySummary>>> replies(4);
  for (int number = 0; number < 4; ++number) {
    replies[number] = std::async(std::launch::async, [&, number] {
      ReplyStream reply = llm.chat(chat_about(number), settings);
      const std::string text = text_of(reply);
      return std::pair(text, reply.summary());
    });
  }
  const Llm cold = tiny_llm({.threads = 1, .prefix_cache = false});
  for (int number = 0; number < 4; ++number) {
    const auto [text, summary] = replies[number].get();
    EXPECT_NE(text, "");
    EXPECT_EQ(text, text_of(cold.chat(chat_about(number), settings)));
    EXPECT_GT(summary.cached_tokens, summary.prompt_tokens / 2);
  }
}

TEST(Library, TenantsShareNothing) {
  const Llm llm = tiny_llm();
  const auto ask = [&](const char* tenant) {
    ReplyStream reply = llm.complete("A quire is a gathering", {.max_tokens = 8, .seed = 1, .tenant = tenant});
    const std::string text = text_of(reply);
    return std::pair(text, reply.summary().prompt_tokens - reply.summary().cached_tokens);
  };
  const auto [text, computed] = ask("ann");
  EXPECT_GT(computed, 1);
  EXPECT_EQ(ask("bob"), std::pair(text, computed));
  EXPECT_EQ(ask("ann"), std::pair(text, std::int64_t{1}));
}

TEST(Library, TheSummarySaysHowAReplyEnded) {
  const Llm llm = tiny_llm();
  ReplySettings settings{.max_tokens = 12, .seed = 3};
  ReplyStream whole = llm.complete("Once", settings);
  EXPECT_EQ(whole.summary().end, std::nullopt);
  const std::string text = text_of(whole);
  EXPECT_EQ(whole.summary().end, End::length);
  EXPECT_EQ(whole.summary().generated_tokens, 12);
  EXPECT_FALSE(whole.next());

  const auto ascii = std::find_if(text.begin() + 1, text.end(), [](unsigned char byte) { return byte < 0x80; });
  ASSERT_NE(ascii, text.end());
  settings.stop = {"", std::string(1, *ascii)};
  ReplyStream cut = llm.complete("Once", settings);
  EXPECT_EQ(text_of(cut), text.substr(0, text.find(*ascii)));
  EXPECT_EQ(cut.summary().end, End::stop);
}

TEST(Library, ACancelledReplyEndsAsCancelled) {
  // Greedily this model never ends, and a reply that is not read waits long before the end of the context.
  ReplyStream reply = tiny_llm().complete("Once", {.temperature = 0});
  reply.cancel();
  text_of(reply);
  EXPECT_EQ(reply.summary().end, End::cancelled);
}

TEST(Library, AReplyOutlivesItsModel) {
  const ReplySettings settings{.max_tokens = 20, .seed = 5};
  ReplyStream orphan = tiny_llm().chat(chat_about(1), settings);
  const Llm kept = tiny_llm();
  EXPECT_EQ(text_of(orphan), text_of(kept.chat(chat_about(1), settings)));
  EXPECT_EQ(orphan.summary().end, End::length);
}

TEST(Library, FailuresNameTheirCauseAndLeaveTheModelUsable) {
  const auto fails_with = [](const char* words) { return ThrowsMessage<std::runtime_error>(HasSubstr(words)); };
  EXPECT_THAT([] { Llm("/no/such/model"); }, fails_with("/no/such/model"));
  EXPECT_THAT([] { tiny_llm({.cache_memory = 1}); }, fails_with("--cache-memory"));
  EXPECT_THAT([] { tiny_llm({.kv_bits = 5}); }, fails_with("--kv-bits"));
  EXPECT_THAT([] { tiny_llm({.threads = 0}); }, fails_with("--threads"));
  EXPECT_THAT([] { tiny_llm({.max_context = -1}); }, fails_with("--max-context"));
  EXPECT_THAT([] { tiny_llm({.max_num_seqs = 0}); }, fails_with("--max-num-seqs"));
  EXPECT_THAT([] { tiny_llm({.prefill_step_size = 0}); }, fails_with("--prefill-step-size"));
  EXPECT_THAT([] { tiny_llm({.max_queue = -1}); }, fails_with("--max-queue"));
  EXPECT_THAT([] { tiny_llm({.max_kv_size = 64, .keep = -1}); }, fails_with("--keep"));

  const Llm llm = tiny_llm({.max_context = 100});
  EXPECT_THAT([&] { llm.chat({}); }, fails_with("at least one message"));
  EXPECT_THAT([&] { llm.chat({{"robot", "Hello"}}); }, fails_with("\"robot\""));
  EXPECT_THAT([&] { llm.chat({{"user", "caf\xe9"}}); }, fails_with("UTF-8"));
  EXPECT_THAT([&] { llm.complete("caf\xe9"); }, fails_with("UTF-8"));
  EXPECT_THAT([&] { llm.complete("Once", {.stop = {"\xe9"}}); }, fails_with("UTF-8"));
  EXPECT_THAT([&] { llm.complete("Once", {.temperature = -1}); }, fails_with("temperature"));
  EXPECT_THAT([&] { llm.complete("Once", {.max_tokens = -1}); }, fails_with("max_tokens"));
  EXPECT_THAT([&] { llm.complete(std::string(500, '\x01')); }, fails_with("100"));
  EXPECT_NE(text_of(llm.complete("Once", {.max_tokens = 8, .seed = 3})), "");
}

}  // namespace
}  // namespace quire::testing
