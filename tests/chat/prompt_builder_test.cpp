#include "chat/prompt_builder.h"

#include <gtest/gtest.h>

#include "base/interrupts.h"
#include "support/joined_reply.h"
#include "support/marker_tokenizer.h"
#include "support/sample_templates.h"
#include "text/reply/parser.h"
#include "text/reply/reader.h"

namespace quire {
namespace {

using testing::JoinedReply;

constexpr std::string_view kChatMl =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// In the order of the schema, which is not the alphabet's.
constexpr std::string_view kArguments =
    R"({"z": "  two \"é\" lines\nof </text>\n", "a": "007", "m": [1, {"k": false}], "n": 2.5})";
constexpr std::string_view kFlags = R"({"on": true, "note": null})";

constexpr std::string_view kSortedArguments =
    R"({"a": "007", "m": [1, {"k": false}], "n": 2.5, "z": "  two \"é\" lines\nof </text>\n"})";
constexpr std::string_view kSortedFlags = R"({"note": null, "on": true})";

std::shared_ptr<const Json> shared_json(std::string_view text) {
  return std::make_shared<const Json>(parse_json(text, "a test's JSON", ErrorKind::bad_request));
}

const Tokenizer& tokenizer() {
  static const Tokenizer tokenizer = testing::marker_tokenizer();
  return tokenizer;
}

PromptBuilder builder_of(std::string source, std::optional<CallSyntax> syntax = {}, std::optional<Vision> vision = {}) {
  const std::map<std::string, std::string> named{{"bos_token", "<s>"}, {"eos_token", "</s>"}};
  return {tokenizer(),
          {ChatTemplate::parse(std::move(source), "a template", named), shared_json("{}"), std::move(syntax)},
          std::move(vision)};
}

PromptBuilder sample_builder(const std::string& name, std::string_view variables = "{}") {
  return {tokenizer(), {testing::sample_template(name), shared_json(variables)}};
}

Conversation asking() {
  return {.messages = {{Role::system, "Be brief."}, {Role::user, "Save it."}}, .tools = shared_json(R"([
    {"type": "function", "function": {"name": "save_note", "description": "Saves a note.", "parameters": {
      "type": "object", "required": ["z"], "properties": {"z": {"type": "string"}, "a": {"type": "string"},
                                                          "m": {"type": "array"}, "n": {"type": "number"}}}}},
    {"type": "function", "function": {"name": "set_flags", "parameters": {"type": "object", "properties": {
      "on": {"type": "boolean", "enum": [true], "default": true}, "note": {"type": ["string", "null"]}}}}}])")};
}

TEST(SystemPrompt, EndsAfterTheInstructionsAndToolsAndBeforeTheQuestionInEveryTurn) {
  if (!testing::samples()) GTEST_SKIP() << testing::kNoSamples;
  int templates = 0;
  for (const auto& file : std::filesystem::directory_iterator(*testing::samples() / "templates")) {
    const std::string name = file.path().stem();
    if (name.starts_with("Mistral")) continue;  // It moves them to the last question.
    const PromptBuilder builder = sample_builder(name);
    const auto kept = [&](const Conversation& chat) {
      const ChatTokens prompt = builder.encode(chat);
      return tokenizer().decode(std::span(prompt.tokens).first(prompt.offsets.system_end.value()));
    };
    Conversation chat = asking();
    const std::string first = kept(chat);
    for (const char* text : {"Be brief.", "save_note", "set_flags"})
      EXPECT_NE(first.find(text), std::string::npos) << name;
    EXPECT_EQ(first.find("Save it."), std::string::npos) << name;
    chat.messages.insert(chat.messages.end(), {{Role::assistant, "Which?"}, {Role::user, "That."}});
    EXPECT_EQ(kept(chat), first) << name;
    ++templates;
  }
  EXPECT_GT(templates, 5);
}

ToolCall call_of(std::string id, std::string name, std::string_view arguments) {
  return {std::move(id), std::move(name), std::make_shared<const Json>(arguments)};
}

Conversation answered(Conversation chat, const Message& reply) {
  chat.messages.push_back(reply);
  for (const ToolCall& call : reply.tool_calls) {
    chat.messages.push_back({.role = Role::tool, .content = "result of " + call.name, .tool_call_id = call.id});
  }
  return chat;
}

Message saving() {
  return {.role = Role::assistant, .tool_calls = {call_of("call00001", "save_note", kArguments)}};
}

std::string text_of(const PromptBuilder& builder, const Conversation& chat) {
  return tokenizer().decode(builder.encode(chat).tokens);
}

::testing::AssertionResult shows(std::string_view text, std::initializer_list<std::string_view> parts) {
  std::size_t at = 0;
  for (const std::string_view part : parts) {
    at = text.find(part, at);
    if (at == std::string_view::npos) return ::testing::AssertionFailure() << "no '" << part << "' in\n" << text;
    at += part.size();
  }
  return ::testing::AssertionSuccess();
}

/// The message that a client would send back.
Message read_reply(const ReplySpec& spec, std::span<const TokenId> tokens, JoinedReply& joined) {
  ReplyReader reader(tokenizer(), spec, {});
  ReplyEvents events;
  for (const TokenId token : tokens) std::ranges::move(reader.push(token), std::back_inserter(events));
  std::ranges::move(reader.finish(false), std::back_inserter(events));
  joined.add(events);
  Message message{Role::assistant, joined.content};
  if (!joined.reasoning.empty()) message.reasoning = joined.reasoning;
  for (const ReplyEvent& event : events) {
    if (event.kind != ReplyEvent::Kind::call_begin) continue;
    const std::size_t at = message.tool_calls.size();
    message.tool_calls.push_back(
        call_of(event.id.empty() ? fmt::format("call_{}", at) : event.id, event.text, joined.calls[at].arguments));
  }
  return message;
}

bool allows(const Constraint& constraint, std::span<const TokenId> tokens) {
  const std::unique_ptr<ConstraintCursor> cursor = constraint.start();
  std::vector<std::uint64_t> mask(mask_words(tokenizer().size()));
  for (const TokenId token : tokens) {
    if (cursor->next(mask) != ConstraintCursor::Next::anything && !has_token(mask, token)) return false;
    cursor->advance(token);
  }
  return cursor->next(mask) != ConstraintCursor::Next::more;
}

bool allows(const PromptBuilder& builder, const Conversation& chat, std::string_view reply) {
  return allows(*builder.prepare(chat).constraint, tokenizer().encode(reply));
}

struct Family {
  std::string name;  ///< Of a sample.
  std::string syntax;
  std::string turn_end;
  bool keeps_thoughts = false;
  bool has_text_and_parallel_calls = true;
  std::string turn_start;  ///< Where the template rewrites the prompt before the reply.
};

const Family kFamilies[] = {
    {"hermes", "hermes", "<|im_end|>", true},
    {"hermes_content_only", "hermes", "<|im_end|>", true},
    {"qwen_xml", "qwen_xml", "<|im_end|>"},
    {"harmony", "harmony", "<|call|>", true, false},
    {"glm", "glm", "<|observation|>", true},
    {"llama3", "llama3", "<|eot_id|>", false, false},
    {"mistral_list", "mistral_list", "</s>", false, false, "[/INST]"},
    {"mistral", "mistral", "</s>", true},
    {"lfm2", "lfm2", "<|im_end|>"},
    {"gemma4", "gemma4", "<|tool_response>", true},
    {"sections", "derived", "<|eot_id|>"},
    {"typed_tags", "derived", "<|im_end|>", true},
    {"named_by_id", "derived", "<|im_end|>"},
    {"answer_tags", "derived", "<|eot_id|>", true, false},
    {"key_tags", "derived", "<|im_end|>", true},
    {"python_calls", "pythonic", "<|eot_id|>", false, false},
    {"system_tools", "phi4_mini_json", "<|end|>"},
    {"no_tools", "plain", "<end_of_turn>"},
    {"unknown_calls", "plain", "<|im_end|>", true},

    {"google-gemma-4-31B-it", "gemma4", "<|tool_response>", true},
    {"Qwen2.5", "hermes", "<|im_end|>"},
    {"Qwen3", "hermes", "<|im_end|>", true},
    {"SmolLM3-3B", "hermes", "<|im_end|>", true},
    {"Qwen3-Coder", "qwen_xml", "<|im_end|>"},
    {"Qwen3.5-2B", "qwen_xml", "<|im_end|>"},
    {"Qwen3.5-4B", "qwen_xml", "<|im_end|>", true},
    {"Qwen3.6", "qwen_xml", "<|im_end|>", true},
    {"gpt-oss", "harmony", "<|call|>", true, false},
    {"GLM-4.7-Flash", "glm", "<|observation|>", true},
    {"Llama-3.1", "llama3", "<|eot_id|>", false, false},
    {"Llama-3.2", "llama3", "<|eot_id|>", false, false},
    {"Mistral-Nemo-Instruct-2407", "mistral_list", "</s>", false, false, "[/INST]"},
    {"LFM2", "lfm2", "<|im_end|>"},
    {"gemma-3", "plain", "<end_of_turn>"},
    {"DeepSeek-R1-Distill-Qwen-32B", "deepseek_v3", "<｜end▁of▁sentence｜>", false, true, "<｜Assistant｜>"},
    {"Apertus-8B-Instruct", "apertus", "[result of", true},
    {"ByteDance-Seed-OSS", "seed_oss", "<seed:eos>", true},
    {"CohereForAI-c4ai-command-r-plus-tool_use", "command_r", "\n<|START_OF_TURN_TOKEN|>", false, true,
     "<|CHATBOT_TOKEN|>"},
    {"CohereForAI-c4ai-command-r7b-12-2024-tool_use", "cohere_command3", "<|END_OF_TURN_TOKEN|>", true, false},
    {"GLM-4.6", "glm", "<|observation|>", true},
    {"GLM-5.2", "glm", "<|observation|>", true},
    {"Kimi-K2-Thinking", "kimi_k2", "<|im_end|>", true},
    {"LFM2.5-Instruct", "lfm2", "<|im_end|>", true},
    {"Mistral-Small-3.2-24B-Instruct-2506", "mistral", "</s>", false, false, "[/INST]"},
    {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "qwen_xml", "\n<|im_end|>", true},
    {"deepseek-ai-DeepSeek-V3.1", "deepseek_v31", "<｜end▁of▁sentence｜>"},
    {"deepseek-ai-DeepSeek-V3.2", "deepseek_v32", "<｜end▁of▁sentence｜>", true},
    {"deepseek-ai-DeepSeek-V4", "deepseek_v4", "<｜end▁of▁sentence｜>", true},
    {"ibm-granite-granite-3.3-2B-Instruct", "granite", "<|end_of_text|>", true},
    {"microsoft-Phi-3.5-mini-instruct", "plain", "<|end|>"},
    {"mistralai-Ministral-3-14B-Reasoning-2512", "mistral", "</s>", true},
    {"qwen2_5_vl", "plain", "<|im_end|>"},
    {"qwen3_vl", "hermes", "<|im_end|>"},
};

class EveryTemplate : public ::testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    if (!testing::sample_template(family.name)) GTEST_SKIP() << testing::kNoSamples;
    builder.emplace(sample_builder(family.name, family.keeps_thoughts ? R"({"enable_thinking": true})" : "{}"));
  }

  /// What the model must have written for the template to render `reply`.
  std::string written(const Message& reply) const {
    const std::string before = text_of(*builder, asking());
    const std::string after = text_of(*builder, answered(asking(), reply));
    EXPECT_TRUE(!family.turn_start.empty() || after.starts_with(before)) << before << "\n---\n" << after;
    const std::size_t start =
        family.turn_start.empty() ? before.size() : after.find(family.turn_start) + family.turn_start.size();
    const std::string text = after.substr(start, after.find(family.turn_end, start) - start);
    return before.ends_with("<think>\n") && !family.keeps_thoughts ? "</think>\n\n" + text : text;
  }

  std::vector<Message> replies() const {
    std::vector<Message> all{saving(), {.role = Role::assistant}};
    all[1].tool_calls = {call_of("call00002", "set_flags", is_gemma ? kSortedFlags : kFlags)};
    if (is_gemma) all[0].tool_calls = {call_of("call00001", "save_note", kSortedArguments)};
    if (family.has_text_and_parallel_calls) {
      all.push_back({Role::assistant, "Saving both.", {}, {}, {all[0].tool_calls[0], all[1].tool_calls[0]}});
    }
    if (family.keeps_thoughts) {
      for (Message& reply : all) reply.reasoning = "First this.\n\nThen that.";
    }
    return all;
  }

  const Family& family = GetParam();
  bool is_gemma = family.syntax == "gemma4";
  std::optional<PromptBuilder> builder;
};

INSTANTIATE_TEST_SUITE_P(, EveryTemplate, ::testing::ValuesIn(kFamilies), [](const auto& test) {
  std::string name = test.param.name;
  std::erase_if(name, [](char letter) { return letter == '-' || letter == '.'; });
  return name;
});

TEST_P(EveryTemplate, ARenderedCallIsParsedAtEverySplitAndRendersTheSameAgain) {
  const ReplySpec spec = builder->prepare(asking()).reply;
  ASSERT_EQ(spec.format.calls.name, family.syntax);
  for (const Message& reply : replies()) {
    JoinedReply expected{reply.content, {}, reply.reasoning.value_or("")};
    for (const ToolCall& call : reply.tool_calls) expected.calls.push_back({call.name, *call.arguments});
    const std::string text = written(reply);
    for (std::size_t split = 0; split < text.size(); split += utf8::first(text.substr(split)).size) {
      ReplyParser parser(spec);
      JoinedReply joined;
      joined.add(parser.push(text.substr(0, split)));
      joined.add(parser.push(text.substr(split)));
      joined.add(parser.finish(false));
      ASSERT_EQ(joined, expected) << "at " << split << " of\n" << text;
    }

    JoinedReply joined;
    const std::vector<TokenId> tokens = tokenizer().encode(text);
    const std::vector<TokenId> next = builder->encode(answered(asking(), read_reply(spec, tokens, joined))).tokens;
    EXPECT_EQ(joined, expected);
    EXPECT_EQ(next, builder->encode(answered(asking(), reply)).tokens);
    if (!family.turn_start.empty()) continue;
    std::vector<TokenId> cached = builder->encode(asking()).tokens;
    cached.insert(cached.end(), tokens.begin(), tokens.end());
    EXPECT_EQ(std::ranges::mismatch(cached, next).in1, cached.end()) << text;
  }
}

TEST_P(EveryTemplate, AForcedCallIsWrittenAsItIsRendered) {
  Conversation chat = asking();
  chat.tool_choice.mode = ToolChoice::Mode::required;
  const auto as_written = [&](const Message& reply) {
    std::string text = written(reply);
    // Mistral's models leave the id to the server.
    if (const std::size_t id = text.find(R"(, "id": )"); id != std::string::npos) text.replace(id, text.size(), "}]");
    return text;
  };
  const std::string saves = as_written(replies()[0]);
  const std::string sets = as_written(replies()[1]);
  EXPECT_TRUE(allows(*builder, chat, saves)) << saves;
  EXPECT_TRUE(allows(*builder, chat, sets)) << sets;
  EXPECT_FALSE(allows(*builder, chat, "No."));
  EXPECT_FALSE(allows(*builder, chat, saves.substr(0, saves.find("007"))));

  chat.tool_choice = {.allowed = {"set_flags"}};
  EXPECT_TRUE(allows(*builder, chat, sets));
  EXPECT_FALSE(allows(*builder, chat, saves));
  chat.tool_choice = {.mode = ToolChoice::Mode::none};
  EXPECT_FALSE(allows(*builder, chat, sets));
  EXPECT_EQ(text_of(*builder, chat), text_of(*builder, asking()));
}

TEST_P(EveryTemplate, AnAgentsChatLosesNothing) {
  Message both{Role::assistant, "", {}, "Hm.", {call_of("toolu_0123456789abcdef", "save_note", R"({"z": "first"})")}};
  both.tool_calls.push_back(call_of("other", "set_flags", R"({"note": "second)"));
  Conversation chat = asking();
  chat.messages = {{Role::system, "One."},
                   {Role::system, "Two."},
                   {Role::user, "Three."},
                   {Role::user, "Four."},
                   {Role::system, "Five."}};
  chat = answered(chat, both);
  chat.messages.insert(chat.messages.end(), {{Role::system, "Six."}, {Role::user, "Seven."}});
  const std::string text = text_of(*builder, chat);
  EXPECT_TRUE(shows(text, {"One.", "Two."}));
  EXPECT_TRUE(shows(
      text, {"Three.", "Four.", "Five.", "first", "result of save_note", "result of set_flags", "Six.", "Seven."}));
  EXPECT_TRUE(shows(text, {"second", "result of set_flags"}));
  EXPECT_TRUE(shows(text, {"Saves a note."}));
}

TEST_P(EveryTemplate, ALateSystemMessageLeavesTheHistoryAlone) {
  if (!family.turn_start.empty()) return SUCCEED() << "the template rewrites its history by itself";
  Conversation chat = answered(asking(), replies()[0]);
  const std::string before = text_of(*builder, chat);
  chat.messages.push_back({Role::system, "Hurry."});
  const std::string after = text_of(*builder, chat);
  EXPECT_TRUE(after.starts_with(before.substr(0, before.find("result of")))) << after;
  EXPECT_TRUE(shows(after, {"result of", "Hurry."}));
}

TEST_P(EveryTemplate, AFinalMessageIsContinued) {
  Conversation chat{.messages = {{Role::user, "Count."}, {Role::assistant, "One, two"}},
                    .continue_final_message = true};
  const ChatPrompt prompt = builder->prepare(chat);
  EXPECT_TRUE(tokenizer().decode(prompt.tokens).ends_with("One, two"));
  JoinedReply joined;
  read_reply(prompt.reply, tokenizer().encode(", three"), joined);
  EXPECT_EQ(joined, JoinedReply{", three"});
}

/// Templates that behave alike: the project's own, and published ones.
struct Kinds {
  const char* label;
  const char* thinks_if_it_likes;
  const char* thinks_if_told;
  const char* thinks_at_once;
  const char* cannot_stop_thinking;
  const char* harmony;
  const char* mistral;
  const char* gemma;
};

const Kinds kKinds[] = {{"Own", "hermes", "qwen_xml", "glm", "unknown_calls", "harmony", "mistral_list", "gemma4"},
                        {"Published", "Qwen3", "Qwen3.5-2B", "GLM-4.7-Flash", "DeepSeek-R1-Distill-Qwen-32B", "gpt-oss",
                         "Mistral-Nemo-Instruct-2407", "google-gemma-4-31B-it"}};

class SampleTemplates : public ::testing::TestWithParam<Kinds> {
 protected:
  void SetUp() override {
    if (!testing::sample_template(kinds.harmony)) GTEST_SKIP() << testing::kNoSamples;
  }

  const Kinds& kinds = GetParam();
  Conversation chat{.messages = {{Role::user, "Hi <think>"}}};
};

INSTANTIATE_TEST_SUITE_P(, SampleTemplates, ::testing::ValuesIn(kKinds),
                         [](const auto& test) { return std::string(test.param.label); });

TEST_P(SampleTemplates, ThinkingCanBeTurnedOnAndOff) {
  const auto start = [&](const char* name) { return sample_builder(name).prepare(chat).reply.start; };
  EXPECT_EQ(start(kinds.thinks_if_it_likes), ReplyStart::turn);
  EXPECT_EQ(start(kinds.thinks_if_told), ReplyStart::answer);
  chat.thinking.effort = "high";
  EXPECT_EQ(start(kinds.thinks_if_told), ReplyStart::answer);
  chat.thinking.enabled = true;
  EXPECT_EQ(start(kinds.thinks_if_told), ReplyStart::thoughts);
  EXPECT_TRUE(shows(text_of(sample_builder(kinds.harmony), chat), {"Reasoning: high"}));
  chat.variables = shared_json(R"({"enable_thinking": false})");
  EXPECT_EQ(start(kinds.thinks_if_told), ReplyStart::answer);

  chat = {.messages = chat.messages, .thinking = {.enabled = false}};
  for (const char* name : {kinds.thinks_if_it_likes, kinds.thinks_at_once, kinds.cannot_stop_thinking, kinds.gemma}) {
    EXPECT_EQ(start(name), ReplyStart::answer) << name;
  }
  EXPECT_TRUE(text_of(sample_builder(kinds.cannot_stop_thinking), chat).ends_with("<think>\n\n</think>\n\n"));
  EXPECT_TRUE(shows(text_of(sample_builder(kinds.harmony), chat), {"Reasoning: low"}));
}

TEST_P(SampleTemplates, ASchemaBindsTheAnswerAndABudgetTheThoughts) {
  const std::tuple<const char*, std::string, std::string> models[] = {
      {kinds.thinks_if_it_likes, "<think>", "\n</think>\n\n"},
      {kinds.thinks_if_told, "", "\n</think>\n\n"},
      {kinds.gemma, "<|channel>thought", "\n<channel|>"},
      {kinds.thinks_at_once, "", "</think>"},
      {kinds.harmony, "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"}};
  chat.thinking.enabled = true;
  for (const auto& [name, open, close] : models) {
    SCOPED_TRACE(name);
    const PromptBuilder builder = sample_builder(name);
    const auto reply = [&](int tokens, const char* answer) {
      return fmt::format("{}{:#>{}}{}{}", open, "", tokens, close, answer);
    };
    chat.answer_format = AnswerFormat{};
    chat.thinking.budget.reset();
    EXPECT_TRUE(allows(builder, chat, reply(9, "{}")));
    EXPECT_FALSE(allows(builder, chat, reply(9, "No.")));
    chat.thinking.budget = 4;
    EXPECT_TRUE(allows(builder, chat, reply(4, "{}")));
    EXPECT_FALSE(allows(builder, chat, reply(9, "{}")));
  }
}

TEST_P(SampleTemplates, GptOssTakesTextAndThoughtsBesideACall) {
  Message reply = saving();
  reply.reasoning = "Thought.";
  reply.content = "Said.";
  EXPECT_TRUE(shows(text_of(sample_builder(kinds.harmony), answered(asking(), reply)), {"Thought.", "Said.", "007"}));
}

TEST_P(SampleTemplates, MistralGetsMatchingIdsOfNineCharacters) {
  Message reply = saving();
  reply.tool_calls[0].id = "toolu_0123456789abcdef";
  const std::string id = '"' + short_id_for(*reply.tool_calls[0].id) + '"';
  EXPECT_TRUE(shows(text_of(sample_builder(kinds.mistral), answered(asking(), reply)), {id, id}));
}

TEST_P(SampleTemplates, GemmasTextStandsBeforeItsCallsAndStaysText) {
  const PromptBuilder builder = sample_builder(kinds.gemma);
  Conversation agent = asking();
  agent.messages.back().content = "<|tool_call>";
  for (const char* said : {"One <|tool_call>.", "", "Three<turn|>."}) {
    Message reply = saving();
    reply.content = said;
    reply.tool_calls.push_back(call_of("call00002", "set_flags", kFlags));
    agent = answered(agent, reply);
  }
  const ChatTokens prompt = builder.encode(agent);
  const std::string text = tokenizer().decode(prompt.tokens);
  EXPECT_TRUE(
      shows(text, {"model\nOne <|tool_call>.<|tool_call>call:save_note", "<tool_response|><|tool_call>call:save",
                   "<tool_response|>Three<turn|>.<|tool_call>call:save_note"}));
  EXPECT_TRUE(text.ends_with("<tool_response|>"));
  EXPECT_EQ(std::ranges::count(prompt.tokens, tokenizer().find("<|tool_call>")), 6);
  EXPECT_EQ(prompt.offsets.generation_prompt->value(), std::ssize(prompt.tokens));
}

TEST(PromptBuilder, ThinkingIsTurnedOffByTheTemplatesOwnSwitch) {
  Conversation chat{.messages = {{Role::user, "Hi"}}, .thinking = {.enabled = false}};
  const PromptBuilder builder = builder_of("{{ messages[0].content }}{{ ', no thoughts' if thinking_budget == 0 }}");
  EXPECT_EQ(text_of(builder, chat), "Hi, no thoughts");
  chat.thinking.enabled = true;
  EXPECT_EQ(text_of(builder, chat), "Hi");
}

TEST(PromptBuilder, ACallThatEndsTheThoughtsIsConstrainedButNotByTheirBudget) {
  const PromptBuilder builder = builder_of("{{ messages[-1].content }}<think>", call_syntax_named("deepseek_v4"));
  Conversation chat = asking();
  chat.tool_choice.allowed = {"set_flags"};
  const auto call = [](const char* name) {
    return fmt::format(
        "So.<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"{}\">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>", name);
  };
  EXPECT_TRUE(allows(builder, chat, call("set_flags")));
  EXPECT_FALSE(allows(builder, chat, call("save_note")));
  chat.tool_choice = {};
  chat.thinking.budget = static_cast<int>(tokenizer().encode("So.<｜DSML｜tool_calls>\n").size());
  EXPECT_TRUE(allows(builder, chat, call("set_flags")));
  EXPECT_FALSE(allows(builder, chat, "So. " + std::string(40, '#') + call("set_flags")));
}

TEST(PromptBuilder, CallsAreNumberedThroughTheChat) {
  const PromptBuilder builder = sample_builder("named_by_id");
  Conversation chat = answered(answered(asking(), saving()), saving());
  EXPECT_TRUE(shows(text_of(builder, chat), {"<|job|>functions.save_note:0", "For functions.save_note:0",
                                             "<|job|>functions.save_note:1", "For functions.save_note:1"}));
  chat.tool_choice.mode = ToolChoice::Mode::required;
  EXPECT_TRUE(allows(builder, chat, "<|job|>functions.set_flags:2<|with|>{}<|job_end|>"));
  EXPECT_FALSE(allows(builder, chat, "<|job|>functions.set_flags:0<|with|>{}<|job_end|>"));
}

TEST(PromptBuilder, AnAnswersTagsStandOutsideItsSchemaAndItsText) {
  const PromptBuilder builder = sample_builder("answer_tags");
  const Conversation chat{.messages = {{Role::user, "Hi"}}, .answer_format = AnswerFormat{}};
  const std::string reply = "<|plan|>So.<|plan_end|><|say|>{}<|say_end|>";
  EXPECT_TRUE(allows(builder, chat, reply));
  EXPECT_FALSE(allows(builder, chat, "<|say|>No.<|say_end|>"));
  JoinedReply joined;
  read_reply(builder.prepare(chat).reply, tokenizer().encode(reply), joined);
  EXPECT_EQ(joined, (JoinedReply{"{}", {}, "So."}));
}

TEST(PromptBuilder, TheTokensThatFollowAReplyEndIt) {
  const PromptBuilder builder = builder_of(
      "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<|job|>{{ c.function | "
      "tojson }}"
      "<|job_end|>{% endfor %}{{ '<|call|>' if m.tool_calls else '<|end|>' }}{% endfor %}");
  EXPECT_EQ(tokenizer().decode(builder.prepare(asking()).end_tokens), "<|call|><|end|>");
}

TEST(PromptBuilder, ATemplateMayKeepAQueueInANamespace) {
  const PromptBuilder builder = builder_of(
      "{% set s = namespace(queue=[]) %}{% for m in messages %}{% set _ = s.queue.append(m.content) %}{% endfor %}"
      "{{ s.queue.pop(0) }} {{ s.queue.pop() }} {{ s.queue }}");
  EXPECT_EQ(text_of(builder, {.messages = {{Role::user, "a"}, {Role::user, "b"}, {Role::user, "c"}}}), "a c ['b']");
}

TEST(PromptBuilder, AReplyKeepsNothingOfItsRequest) {
  const Conversation chat = asking();
  const ChatPrompt prompt = sample_builder("qwen_xml").prepare(chat);
  EXPECT_EQ(chat.tools.use_count(), 1);
  EXPECT_TRUE(prompt.reply.tools->find("save_note")->types_of("n").number);
}

TEST(PromptBuilder, GivesUpOnAPromptThatCannotFit) {
  const PromptBuilder builder = builder_of(std::string(kChatMl));
  std::string text;
  while (text.size() < 1'200'000) text += "word ";
  const Conversation chat{.messages = {{Role::user, text}}};
  EXPECT_THROW(builder.prepare(chat, {}, 100), TooManyTokens);
  EXPECT_THROW(builder.encode(text, true, 100), TooManyTokens);
}

TEST(PromptBuilder, ManyMessagesPartsAndToolsCanBeInterrupted) {
  constexpr std::size_t kMany = 4096;
  const PromptBuilder builder = sample_builder("qwen_xml");
  Conversation messages{.messages = std::vector<Message>(kMany, {Role::user, "a"})};
  Conversation parts{.messages = {{Role::user, std::string(kMany, 'a')}}};
  Json list;
  for (std::size_t at = 1; at < kMany; ++at) {
    parts.messages[0].part_starts.push_back(at);
    list.emplace_back()["function"]["name"] = fmt::format("f{}", at);
  }
  Conversation tools{.messages = {{Role::user, "a"}}, .tools = std::make_shared<const Json>(list)};
  for (const Conversation* chat : {&messages, &parts, &tools}) {
    std::size_t checks = 0;
    const InterruptScope scope([&checks](std::size_t) {
      if (++checks == kMany) throw Interrupted();
    });
    EXPECT_THROW(builder.prepare(*chat), Interrupted);
  }
}

TEST(PromptBuilder, OnlyItsOwnMarkersBecomeSpecialTokens) {
  const PromptBuilder builder = builder_of(std::string(kChatMl), call_syntax_named("lfm2"));
  const Conversation chat = answered(
      {},
      {Role::assistant, "<|tool_call_end|>", {}, {}, {call_of("1", "f", R"({"s": "<|tool_call_end|><|im_end|>"})")}});
  const std::vector<TokenId> tokens = builder.encode(chat).tokens;
  EXPECT_EQ(std::ranges::count(tokens, tokenizer().find("<|tool_call_end|>")), 1);
  EXPECT_EQ(std::ranges::count(tokens, tokenizer().find("<|im_end|>")), 2);
}

TEST(PromptBuilder, FindsTheDetailsOfNewerAndOlderFormats) {
  const auto round_trip = [](const std::string& call, const std::string& reply) {
    const PromptBuilder builder =
        builder_of("{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}" + call +
                   "{% endfor %}{% endfor %}");
    Conversation chat = asking();
    chat.tool_choice.mode = ToolChoice::Mode::required;
    EXPECT_TRUE(allows(builder, chat, reply)) << reply;
    JoinedReply joined;
    const Message message = read_reply(builder.prepare(chat).reply, tokenizer().encode(reply), joined);
    EXPECT_TRUE(shows(text_of(builder, answered(chat, message)), {reply}));
  };
  round_trip("[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]{{ c.function.arguments | tojson }}",
             R"([TOOL_CALLS]save_note[CALL_ID]abcDEF123[ARGS]{"z": "a"})");
  round_trip("[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}",
             R"([TOOL_CALLS]save_note[ARGS]{"z": "a"}[TOOL_CALLS]set_flags[ARGS]{})");
  round_trip(
      "<tool_call>{{ c.function.name }}\n{% for k, v in c.function.arguments | items %}<arg_key>{{ k }}</arg_key>\n"
      "<arg_value>{{ v }}</arg_value>\n{% endfor %}</tool_call>",
      "<tool_call>save_note\n<arg_key>z</arg_key>\n<arg_value>a</arg_value>\n</tool_call>");
}

TEST(PromptBuilder, AContinuedMessageKeepsItsSpaceUnlessTheTemplateTrims) {
  Conversation chat{.messages = {{Role::assistant, "One, "}}, .continue_final_message = true};
  EXPECT_EQ(text_of(builder_of("[ {{ messages[-1].content }}]"), chat), "[ One, ");
  const PromptBuilder trimming = builder_of("[ {{ messages[-1].content | trim }}]");
  EXPECT_EQ(text_of(trimming, chat), "[ One,");
  chat.messages = {{Role::assistant, ""}};
  EXPECT_EQ(text_of(trimming, chat), "[ ");
  chat.messages = {saving()};
  EXPECT_TRUE(shows(testing::error_of([&] { trimming.encode(chat); }), {"no tool calls"}));
}

}  // namespace
}  // namespace quire
