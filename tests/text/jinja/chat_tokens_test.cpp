#include "text/chat_tokens.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "fixed_clock.h"
#include "support/support.h"

namespace quire {
namespace {

Json chat_of(const std::vector<std::string>& contents) {
  Json messages = Json::array();
  for (const std::string& content : contents) {
    const char* role = messages.empty() ? "system" : messages.size() % 2 == 1 ? "user" : "assistant";
    messages.push_back({{"role", role}, {"content", content}});
  }
  return messages;
}

Tokenizer tiny_tokenizer(const Json& normalizer = nullptr) {
  Json file = read_json_file(testing::fixture("models/llama/tokenizer.json"));
  file["normalizer"] = normalizer;
  return Tokenizer::parse(file.dump(), "tokenizer.json");
}

ChatTokens encode(const ChatTemplate& chat_template, const Chat& chat, const Tokenizer& tokenizer) {
  const RenderedText rendered = chat_template.render(chat, testing::FixedClock());
  std::vector<TokenAnchor> anchors;
  ChatTokens encoded{tokenizer.encode(rendered.text, {.literal = rendered.from_request, .anchors = &anchors})};
  encoded.offsets = find_chat_offsets(rendered, encoded.tokens, anchors, tokenizer);
  return encoded;
}

/// The tokens' text, with ¶ at each message and » at the generation prompt.
std::string marked(const std::string& source, const Chat& chat, const Tokenizer& tokenizer = tiny_tokenizer()) {
  const auto [tokens, offsets, images] = encode(ChatTemplate::parse(source, "t.jinja"), chat, tokenizer);
  std::string text;
  for (int at = 0; at <= std::ssize(tokens); ++at) {
    if (std::ranges::count(offsets.messages, TokenIndex(at)) > 0) text += "¶";
    if (offsets.generation_prompt == TokenIndex(at)) text += "»";
    if (at < std::ssize(tokens)) text += tokenizer.bytes(tokens[at]);
  }
  return text;
}

constexpr const char* kChatMl =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}";

TEST(ChatOffsets, LieAtEachHeaderAndAtTheGenerationPrompt) {
  const Json messages = chat_of({"S", " <|im_start|>U ", "A", "V"});
  const std::string history =
      "<|im_start|>system\nS<|im_end|>\n¶<|im_start|>user\n<|im_start|>U<|im_end|>\n"
      "¶<|im_start|>assistant\nA<|im_end|>\n¶<|im_start|>user\nV<|im_end|>\n»";
  EXPECT_EQ(marked(kChatMl, {messages}), history + "<|im_start|>assistant\n<think>");
  EXPECT_EQ(marked(kChatMl, {.messages = messages, .add_generation_prompt = false}), history);
}

TEST(ChatOffsets, SurviveANormalizerThatChangesTheTextsLength) {
  EXPECT_EQ(marked(kChatMl, {chat_of({"e\u0301e\u0301e\u0301e\u0301e\u0301e\u0301e\u0301e\u0301e\u0301", "e\u0301"})},
                   tiny_tokenizer({{"type", "NFC"}})),
            "<|im_start|>system\nééééééééé<|im_end|>\n¶<|im_start|>user\né<|im_end|>\n»<|im_start|>assistant\n<think>");
}

TEST(ChatOffsets, NeedNeitherSpecialTokensNorALoopThatPrints) {
  EXPECT_EQ(
      marked("{% set ns = namespace(text='0123456789') %}{% macro line(m) %}#{{ m.content | upper }};{% endmacro %}"
             "{% for m in messages | reverse %}{% set ns.text = ns.text + line(m) %}{% endfor %}"
             "{{ ns.text + ('>>' if add_generation_prompt else '') }}",
             {chat_of({"s", "u", "", "v"})}),
      "0123456789¶#V;#;¶#U;¶#S;»>>");
}

TEST(ChatOffsets, ATemplateMayInsistOnAGenerationPrompt) {
  EXPECT_EQ(marked("{{ '>' if add_generation_prompt else raise_exception('no') }}", {chat_of({"s"})}), ">»");
}

TEST(ChatOffsets, AreFoundInAChatOfTwentyThousandMessages) {
  const Json messages = chat_of(std::vector<std::string>(20'000, "Hello"));
  EXPECT_EQ(encode(ChatTemplate::parse(kChatMl, "t.jinja"), {messages}, tiny_tokenizer()).offsets.messages.size(),
            19'999);
}

TEST(ChatOffsets, InEverySampleTemplateOneLiesBetweenEachTwoMessagesAndTheNextTurnReachesTheLast) {
  using Folder = std::filesystem::directory_iterator;
  std::vector<std::filesystem::directory_entry> files(Folder(testing::fixture("templates")), Folder{});
  if (const auto samples = testing::samples()) files.insert(files.end(), Folder(*samples / "templates"), Folder{});
  const Tokenizer tokenizer = tiny_tokenizer();
  const std::vector<std::string> texts{"Be careful.", "Question one?", "Answer one.", "Question two?"};
  for (const auto& file : files) {
    SCOPED_TRACE(file.path().filename().string());
    const ChatTemplate chat_template = ChatTemplate::parse(
        read_text_file(file.path(), 1 << 20), "t.jinja", {{"bos_token", "<|endoftext|>"}, {"eos_token", "<|im_end|>"}});
    const auto [tokens, offsets, images] = encode(chat_template, {chat_of(texts)}, tokenizer);
    std::vector<TokenIndex> ends = offsets.messages;
    ends.push_back(*offsets.generation_prompt);
    int found = 0;
    TokenIndex begin;
    for (const TokenIndex end : ends) {
      const std::string part = tokenizer.decode(std::span(tokens).subspan(begin.value(), end - begin));
      const auto inside = std::ranges::count_if(texts, [&](const auto& text) { return part.find(text) != part.npos; });
      EXPECT_LE(inside, 1) << part;
      found += static_cast<int>(inside);
      begin = end;
    }
    EXPECT_EQ(found, 4);

    // This one moves the system prompt to the last message, so no turn extends the one before.
    if (file.path().stem() == "Mistral-Nemo-Instruct-2407") continue;
    const ChatTokens first = encode(chat_template, {chat_of({texts[0], texts[1]})}, tokenizer);
    EXPECT_GE(std::ranges::mismatch(first.tokens, tokens).in1 - first.tokens.begin(),
              first.offsets.generation_prompt->value());
  }
}

}  // namespace
}  // namespace quire
