#include "text/template_traits.h"

#include <gtest/gtest.h>

#include "support/joined_reply.h"
#include "support/sample_templates.h"
#include "text/reply/parser.h"

namespace quire {
namespace {

TemplateTraits traits_of(const ChatTemplate& chat_template) {
  static const Tokenizer tokenizer = Tokenizer::read(testing::fixture("models/llama/tokenizer.json"));
  return TemplateTraits::find(chat_template, nullptr, tokenizer);
}

TemplateTraits traits_of_source(const std::string& source) {
  return traits_of(ChatTemplate::parse(source + "{% for m in messages %}{{ m.content }}{% endfor %}", "a template"));
}

/// What the efforts from `minimal` to `max` become.
std::string nearest_efforts(const Efforts& efforts) {
  std::string words;
  for (const char* effort : {"minimal", "low", "medium", "high", "xhigh", "max"}) {
    words += fmt::format("{}{}", words.empty() ? "" : " ", efforts.nearest(effort).value_or("-"));
  }
  return words;
}

constexpr const char* kUsualEfforts = "low low medium high high high";

struct Sample {
  std::string name;
  std::string format;  ///< "unknown" stands for `plain` with a warning.
  std::string efforts = kUsualEfforts;
};

const Sample kSamples[] = {
    {"hermes", "hermes"},
    {"hermes_content_only", "hermes"},
    {"qwen_xml", "qwen_xml", "low low medium xhigh xhigh xhigh"},
    {"harmony", "harmony"},
    {"glm", "glm", "high high high high max max"},
    {"llama3", "llama3"},
    {"mistral_list", "mistral_list"},
    {"mistral", "mistral", "high high high high high high"},
    {"lfm2", "lfm2"},
    {"gemma4", "gemma4"},
    {"sections", "derived"},
    {"typed_tags", "derived"},
    {"named_by_id", "derived"},
    {"answer_tags", "derived"},
    {"key_tags", "derived"},
    {"python_calls", "pythonic"},
    {"system_tools", "phi4_mini_json"},
    {"no_tools", "plain"},
    {"unknown_calls", "unknown"},

    {"Apertus-8B-Instruct", "apertus"},
    {"ByteDance-Seed-OSS", "seed_oss"},
    {"CohereForAI-c4ai-command-r-plus-tool_use", "command_r"},
    {"CohereForAI-c4ai-command-r7b-12-2024-tool_use", "cohere_command3"},
    {"DeepSeek-R1-Distill-Qwen-32B", "deepseek_v3"},
    {"GLM-4.6", "glm"},
    {"GLM-5.2", "glm", "high high high high max max"},
    {"Kimi-K2-Thinking", "kimi_k2"},
    {"LFM2.5-Instruct", "lfm2"},
    {"Mistral-Small-3.2-24B-Instruct-2506", "mistral"},
    {"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "qwen_xml"},
    {"deepseek-ai-DeepSeek-V3.1", "deepseek_v31"},
    {"deepseek-ai-DeepSeek-V3.2", "deepseek_v32"},
    {"deepseek-ai-DeepSeek-V4", "deepseek_v4", "medium medium medium high max max"},
    {"gemma-3", "plain"},
    {"google-gemma-4-31B-it", "gemma4"},
    {"gpt-oss", "harmony"},
    {"ibm-granite-granite-3.3-2B-Instruct", "granite"},
    {"microsoft-Phi-3.5-mini-instruct", "plain"},
    {"mistralai-Ministral-3-14B-Reasoning-2512", "mistral"},
    {"qwen2_5_vl", "plain"},
    {"qwen3_vl", "hermes"},
};

class EverySample : public ::testing::TestWithParam<Sample> {};

INSTANTIATE_TEST_SUITE_P(, EverySample, ::testing::ValuesIn(kSamples), [](const auto& test) {
  std::string name = test.param.name;
  std::erase_if(name, [](char letter) { return letter == '-' || letter == '.'; });
  return name;
});

TEST_P(EverySample, HasItsFormatAndItsEfforts) {
  const std::optional<ChatTemplate> chat_template = testing::sample_template(GetParam().name);
  if (!chat_template) GTEST_SKIP() << testing::kNoSamples;
  const TemplateTraits traits = traits_of(*chat_template);
  const bool is_unknown = GetParam().format == "unknown";
  EXPECT_EQ(traits.format.calls.name, is_unknown ? "plain" : GetParam().format);
  EXPECT_EQ(traits.has_unknown_syntax, is_unknown);
  EXPECT_EQ(nearest_efforts(traits.efforts), GetParam().efforts);
}

TEST(TemplateTraits, EachOwnSampleShowsWhatItIsThereFor) {
  const auto of = [](const char* name) { return traits_of(*testing::sample_template(name)); };
  EXPECT_FALSE(of("hermes").takes_later_system);
  EXPECT_TRUE(of("hermes").forgets_thoughts);
  EXPECT_FALSE(of("hermes_content_only").renders_calls);
  EXPECT_FALSE(of("hermes_content_only").renders_results);
  EXPECT_TRUE(of("hermes_content_only").needs_thoughts_in_content);
  EXPECT_TRUE(of("qwen_xml").format.calls.layout().outer.python_booleans);
  EXPECT_TRUE(of("harmony").tool_needs.description);
  EXPECT_FALSE(of("harmony").takes_thoughts_with_text);
  EXPECT_FALSE(of("llama3").renders_parallel_calls);
  EXPECT_FALSE(of("mistral_list").takes_user_after_result);
  EXPECT_TRUE(of("no_tools").needs_alternation);
  EXPECT_TRUE(of("gemma4").puts_text_after_results);
  EXPECT_TRUE(of("gemma4").separates_parts.system);
  EXPECT_FALSE(of("gemma4").separates_parts.user);
  EXPECT_FALSE(of("sections").takes_tools);
  EXPECT_TRUE(of("sections").needs_arguments_as_text);
  EXPECT_EQ(of("typed_tags").thinking_switch.value().variable, "thinking");
  EXPECT_EQ(of("named_by_id").format.calls.ids, CallIds::name_and_index);
  EXPECT_EQ(of("answer_tags").reasoning_field, "tool_plan");
  EXPECT_EQ(of("answer_tags").tool_needs, (ToolNeeds{.parameters = true, .parameter_descriptions = true}));
  EXPECT_TRUE(of("system_tools").takes_tools_in_system);
}

TEST(TemplateTraits, AnEffortThatIsNotTestedForIsTheUsualOne) {
  EXPECT_EQ(nearest_efforts(traits_of_source("{{ 'Be quick.' if reasoning_effort == 'low' }}").efforts),
            "low low medium medium medium medium");
  const std::string knows_others = "{{ raise_exception('No.') if reasoning_effort | default('deep') != 'deep' }}";
  EXPECT_EQ(nearest_efforts(traits_of_source(knows_others).efforts), "- - - - - -");
}

/// `call` renders `f`, the function of one call.
TemplateTraits traits_of_call(const std::string& call) {
  return traits_of(
      ChatTemplate::parse("{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
                          "{% for c in m.tool_calls %}{% set f = c.function %}" +
                              call + "{% endfor %}<end>{% endfor %}",
                          "a template"));
}

testing::JoinedReply parsed(const ReplyFormat& format, std::string_view text) {
  ReplyParser parser({.format = format, .tools = testing::signatures_of(R"([{"function": {"name": "f"}}])")});
  testing::JoinedReply reply;
  reply.add(parser.push(text));
  reply.add(parser.finish(false));
  return reply;
}

TEST(TemplateTraits, ACallsMarkupIsDerivedWhateverItIs) {
  const std::pair<std::string, std::string> layouts[] = {
      {"<run>{{ {'name': f.name, 'parameters': f.arguments} | tojson }}</run>",
       R"(<run>{"name": "$NAME", "parameters": |}</run>)"},
      {"<run>{{ f | tojson(sort_keys=true) }}</run>", R"(<run>{"arguments": |, "name": "$NAME"}</run>)"},
      {"<run {{ f.name }}>{{ f.arguments }}</{{ f.name }}>", "<run $NAME>|</$NAME>"},
      {"[[{{ 'run #' ~ loop.index }} {{ f.name }} as {{ c.id }}]]{{ f.arguments | tojson }};",
       "[[run #$INDEX $NAME as $ID]]|;"},
      {"<do>{{ f.name }}{% for k, v in f.arguments | items %}|{{ k }}:{{ v | tojson }}{% endfor %}</do>",
       "<do>$NAME||$KEY:</do>"}};
  for (const auto& [call, markup] : layouts) {
    const TemplateTraits traits = traits_of_call(call);
    const CallLayout& layout = traits.format.calls.layout();
    EXPECT_EQ(traits.format.calls.name, "derived") << call;
    EXPECT_EQ(layout.head + "|" + layout.before_value + layout.tail, markup);
  }
}

TEST(TemplateTraits, AStringMayStandInCharacterData) {
  const TemplateTraits traits = traits_of_call(
      "<run>{{ f.name }}{% for k, v in f.arguments | items %}<k>{{ k }}<v>"
      "{{ '<![CDATA[' + v + ']]>' if v is string and '<' in v else v }}</v>{% endfor %}</run>");
  EXPECT_EQ(parsed(traits.format, "<run>f<k>a<v><![CDATA[</v>]]></v><k>b<v>1</v></run>"),
            (testing::JoinedReply{"", {{"f", R"({"a": "</v>", "b": 1})"}}}));
}

TEST(TemplateTraits, ACallMayStartInThePromptsHeader) {
  const TemplateTraits traits = traits_of(ChatTemplate::parse(
      "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}><text>{{ m.content }}<end>{% for c in m.tool_calls %}"
      "<assistant>{{ c.function.name }}<json>{{ c.function.arguments | tojson }}<end>{% endfor %}{% endfor %}"
      "{{ '<assistant>' if add_generation_prompt }}",
      "a template"));
  EXPECT_EQ(parsed(traits.format, "f<json>{}<end><assistant>f<json>{}<end>"),
            (testing::JoinedReply{"", {{"f", "{}"}, {"f", "{}"}}}));
  EXPECT_EQ(parsed(traits.format, "<text>for<end>"), testing::JoinedReply{"for"});
  EXPECT_EQ(parsed(traits.format, "for <a>"), testing::JoinedReply{"for <a>"});
}

TEST(TemplateTraits, AFormatThatLosesAnythingOnTheWayBackIsNotUsed) {
  for (const char* call :
       {"<run>{{ f.arguments | tojson }}</run>",
        "<run>{{ f.name }}{% for k, v in f.arguments | items %}<k>{{ k }}<v>{{ v | e }}</v>{% endfor %}</run>",
        "<run{{ loop.index }}>{{ f.name }}:{{ f.arguments | tojson }}</run{{ loop.index }}>"}) {
    const TemplateTraits traits = traits_of_call(call);
    EXPECT_TRUE(traits.has_unknown_syntax && traits.format.calls.is_plain()) << call;
  }
}

}  // namespace
}  // namespace quire
