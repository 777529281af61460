#include "text/reply/parser.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "support/joined_reply.h"
#include "support/support.h"
#include "text/reply/call_text.h"
#include "text/reply/output.h"

namespace quire {
namespace {

using testing::JoinedReply;

std::vector<std::string_view> all_syntaxes() {
  std::vector<std::string_view> names;
  for (const KnownSyntax& known : known_syntaxes()) names.emplace_back(known.syntax.name);
  return names;
}

Json json_of(std::string_view text) {
  return parse_json(text, "a test's JSON", ErrorKind::bad_request);
}

ReplySpec spec_of(std::string_view syntax, ReplyStart start = ReplyStart::turn) {
  constexpr std::string_view kTools = R"([
    {"function": {"name": "g"}},
    {"function": {"name": "f", "parameters": {"$defs": {"Code": {"enum": ["1", "2"]}, "Loop": {"$ref": "#/$defs/Loop"}},
      "properties": {"s": {"type": "string"}, "i": {"type": "integer"}, "b": {"type": "boolean"},
                     "list": {"type": "array"}, "code": {"$ref": "#/$defs/Code"}, "loop": {"$ref": "#/$defs/Loop"},
                     "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
                     "either": {"type": ["string", "integer"]}}}}}])";
  ReplySpec spec{.format = testing::format_named(syntax), .start = start};
  spec.tools = testing::signatures_of(kTools, spec.format);
  if (syntax != "harmony") spec.format.think = {"<think>", "</think>"};
  return spec;
}

/// Also checks that the text gives the same whole and character by character.
JoinedReply parsed(const ReplySpec& spec, std::string_view text, bool cut = false) {
  JoinedReply whole;
  ReplyParser at_once(spec);
  whole.add(at_once.push(text));
  whole.add(at_once.finish(cut));

  JoinedReply pieces;
  ReplyParser slowly(spec);
  for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(utf8::first(rest).size)) {
    pieces.add(slowly.push(rest.substr(0, utf8::first(rest).size)));
  }
  pieces.add(slowly.finish(cut));
  EXPECT_EQ(pieces, whole) << text;
  return whole;
}

JoinedReply parsed(std::string_view syntax, std::string_view text, bool cut = false) {
  return parsed(spec_of(syntax), text, cut);
}

JoinedReply one_call(std::string arguments, std::string content = "") {
  return {std::move(content), {{"f", std::move(arguments)}}};
}

std::string written(std::string_view syntax, const Json& arguments, int count = 1) {
  const std::vector<WrittenCall> calls(count, {"f", arguments});
  return write_calls(call_syntax_named(syntax).layout(), calls).text;
}

TEST(ReplyParser, ReadsWhatEachFormatWrites) {
  const std::string arguments =
      R"({"s": "  é\"\\ </tool_call> </parameter> </arg_value> ]}) \n", "i": -7, "b": true, "code": "1", )"
      R"("list": [1.5, null, {"k": ["007"]}], "maybe": "007"})";
  for (const std::string_view syntax : all_syntaxes()) {
    SCOPED_TRACE(syntax);
    const std::string text = written(syntax, json_of(arguments), 2);
    EXPECT_EQ(parsed(syntax, text), (JoinedReply{"", {{"f", arguments}, {"f", arguments}}}));
  }
}

TEST(ReplyParser, TakesTheVariationsThatModelsWrite) {
  const std::pair<std::string_view, std::string_view> texts[] = {
      {"hermes", R"(<tool_call>{"arguments":{"i":1},"name":"f"}</tool_call>)"},
      {"hermes", R"( <tool_call> {"name": "f", "arguments": "{\"i\": 1}"})"},
      {"hermes", R"(<tool_call>[{"name": "f", "parameters": { "i" : 1 }}]</tool_call> )"},
      {"qwen_xml", "<function=f><parameter=i>1</parameter></function>"},
      {"qwen_xml", "<tool_call>\n<function=f>\n<parameter=i>\n 1 \n</parameter>\n</tool_call>"},
      {"glm", "\n<tool_call>f\n<arg_key>i</arg_key>\n<arg_value>1</arg_value>\n</tool_call>"},
      {"harmony", R"(<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"i":1}<|call|>)"},
      {"harmony", R"(<|channel|>analysis to=functions.f<|channel|>commentary<|message|>{"i":1})"},
      {"llama3", R"(<|python_tag|>{"type": "function", "name": "f", "parameters": {"i": 1}})"},
      {"mistral", R"([TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"i": 1})"},
      {"mistral", R"([TOOL_CALLS]f{"i": 1})"},
      {"mistral", R"([TOOL_CALLS] [{"name": "f", "arguments": {"i": 1}, "id": "abcdefghi"}])"},
      {"gemma4", "<|tool_call>call:f{ i : 1 }\n<tool_call|>"},
      {"gemma4", R"(<|tool_call>call:f{"i": 1}<tool_call|>)"},
      {"gemma4", R"(<|tool_call>call:f{<|"|>i<|"|>:1})"},
      {"kimi_k2", R"(<|tool_calls_section_begin|> <|tool_call_begin|> f:12 <|tool_call_argument_begin|> {"i": 1})"},
      {"kimi_k2", R"(<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"i": 1}<|tool_call_end|>)"},
      {"phi4_mini_json", R"(functools[{"name": "f", "arguments": {"i": 1}}])"},
      {"cohere_command3", R"(<|START_ACTION|>[{"parameters": {"i": 1}, "tool_name": "f", "tool_call_id": 0}])"},
      {"minimax_m2", R"(<minimax:tool_call><invoke name="f"><parameter name="i">1</parameter></invoke>)"},
      {"pythonic", "<|python_start|>[f(i=1),]<|python_end|>"},
      {"lfm2", "<|tool_call_start|>[ f( i = 1, ) ]<|tool_call_end|>"},
      {"lfm2", R"(<|tool_call_start|>[{"name": "f", "arguments": {"i": 1}}]<|tool_call_end|>)"}};
  for (const auto& [syntax, text] : texts) EXPECT_EQ(parsed(syntax, text), one_call(R"({"i": 1})")) << text;
  EXPECT_EQ(parsed("hermes", R"(<tool_call>{"name": "f"}</tool_call>)"), one_call("{}"));
  EXPECT_EQ(parsed("hermes", "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"\\ud83d\\ude00\n\\/\"}}"),
            one_call(R"({"s": "😀\n/"})"));
  EXPECT_EQ(parsed("lfm2", R"(<|tool_call_start|>[f(s='it\'s \d\x41"', list=(True, {'a': None},))])"),
            one_call(R"({"s": "it's \\dA\"", "list": [true, {"a": null}]})"));
}

TEST(ReplyParser, TypesBareValuesByTheirSchema) {
  const std::tuple<std::string, std::string, std::string> values[] = {{"s", "007", R"("007")"},
                                                                      {"s", "true", R"("true")"},
                                                                      {"s", "  a\n", R"("  a\n")"},
                                                                      {"s", "", R"("")"},
                                                                      {"s", "\"a\"", R"("\"a\"")"},
                                                                      {"s", "{}", R"("{}")"},
                                                                      {"i", "12", "12"},
                                                                      {"i", "twelve", R"("twelve")"},
                                                                      {"b", "True", "true"},
                                                                      {"list", "['a']", R"(["a"])"},
                                                                      {"code", "1", R"("1")"},
                                                                      {"maybe", "None", "null"},
                                                                      {"maybe", "12", R"("12")"},
                                                                      {"either", "12", "12"},
                                                                      {"either", "007", R"("007")"},
                                                                      {"unknown", "[1]", "[1]"},
                                                                      {"unknown", "a b", R"("a b")"},
                                                                      {"loop", "1", "1"},
                                                                      {"i", "1e999", R"("1e999")"}};
  for (const auto& [key, text, json] : values) {
    const JoinedReply expected = one_call(fmt::format(R"({{"{}": {}}})", key, json));
    for (const std::string_view syntax : {"qwen_xml", "glm"}) {
      EXPECT_EQ(parsed(syntax, written(syntax, Json::object({{key, text}}))), expected);
    }
  }
}

TEST(ReplyParser, AModelsOwnWordForATypeComesBeforeTheSchema) {
  for (const char* arguments : {R"({"s": 12})", R"({"i": "12"})", R"({"unknown": "true"})"}) {
    EXPECT_EQ(parsed("deepseek_v32", written("deepseek_v32", json_of(arguments))), one_call(arguments));
  }
}

TEST(ReplyParser, FollowsReferencesHoweverTheyAreSpelled) {
  const auto arguments_under = [](std::string_view reference) {
    Json tools = json_of(R"([{"function": {"name": "f", "parameters": {"$id": "urn:f", "$defs": {
      "Code[é]": {"type": "string"}, "a/b~c": {"type": "string"}, "list": {"anyOf": [{"type": "string"}]}}}}}])");
    tools[0]["function"]["parameters"]["properties"]["a"]["$ref"] = reference;
    ReplySpec spec = spec_of("glm");
    spec.tools = testing::signatures_of(tools.dump(), spec.format);
    return parsed(spec, written("glm", Json::object({{"a", "12"}}))).calls.at(0).arguments;
  };
  for (const char* reference : {"#/$defs/Code[é]", "#/%24defs/Code%5B%C3%A9%5d", "#/$defs/a~1b~0c",
                                "urn:f#/$defs/Code[é]", "#/$defs/list/anyOf/0"}) {
    EXPECT_EQ(arguments_under(reference), R"({"a": "12"})") << reference;
  }
  for (const char* reference : {"urn:g#/$defs/Code[é]", "#Code", "#/$defs/gone/deeper", "#/$defs/Code%5",
                                "#/$defs/list/anyOf/1", "#/$defs/list/anyOf/0th", "#/$defs/list/anyOf/"}) {
    EXPECT_EQ(arguments_under(reference), R"({"a": 12})") << reference;
  }
}

TEST(ReplyParser, AMalformedCallIsContentToTheByte) {
  const std::pair<std::string_view, std::string> texts[] = {
      {"hermes", "Use <tool_call> tags. <tool_"},
      {"hermes", "So:\n\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"i\": 1,}}\n</tool_call> \n"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "open)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"s": "\ud800"}}</tool_call>)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {}} é</tool_call>)"},
      {"hermes", R"(<tool_call>{"arguments": {}}</tool_call>)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"i": )" + std::string(10'000, '[')},
      {"qwen_xml", "<tool_call>\n<function=f>\n<parameter=s>\nopen"},
      {"qwen_xml", "<function=unknown></function>"},
      {"glm", "<tool_call> opens a call."},
      {"glm", "<tool_call>" + std::string(1000, 'x') + "</tool_call>"},
      {"llama3", R"({"name": "Ada", "parameters": {}})"},
      {"llama3", R"({"name": "f"})"},
      {"llama3", R"({"answer": {"name": "f", "parameters": {}}})"},
      {"mistral", "[TOOL_CALLS]f[ARGS]none"},
      {"gemma4", "<|tool_call>call:f{s:bare,i:1}<tool_call|>"},
      {"gemma4", R"(<|tool_call>call:f{s:<|"|>open}<tool_call|>)"},
      {"gemma4", "<|tool_call>call:f{i:" + std::string(10'000, '[')},
      {"pythonic", "[see(i=1)] and [f(i=1)]"},
      {"command_r", "Action:\n```json\n[{\"tool_name\": \"jump\", \"parameters\": {}}]```"},
      {"kimi_k2", "<|tool_calls_section_begin|><|tool_call_begin|>f:first<|tool_call_argument_begin|>{}"},
      {"lfm2", "<|tool_call_start|>[f(1)]<|tool_call_end|>"}};
  for (const auto& [syntax, text] : texts) EXPECT_EQ(parsed(syntax, text), JoinedReply{text});
  EXPECT_EQ(parsed("harmony", " to=functions.f<|channel|>commentary<|message|>{oops}"), JoinedReply{"f {oops}"});
  EXPECT_EQ(parsed("hermes", "<tool_call>?</tool_call>" + written("hermes", Json::object())),
            one_call("{}", "<tool_call>?</tool_call>"));
}

TEST(ReplyParser, ALongCallStreamsAndNeverEndsIfItBreaksOff) {
  const std::string filler(2 * reply::kUnannouncedBytes, 'x');
  for (const std::string_view syntax : all_syntaxes()) {
    const std::string text = written(syntax, Json::object({{"s", filler}}));
    JoinedReply so_far;
    so_far.add(ReplyParser(spec_of(syntax)).push(text.substr(0, text.find(filler) + filler.size())));
    EXPECT_EQ(so_far, (JoinedReply{"", {{"f", R"({"s": ")" + filler, false}}})) << syntax;
  }
  EXPECT_EQ(parsed("hermes", R"(<tool_call>{"name": "f", "arguments": {"s": ")" + filler + R"("oops}})"),
            (JoinedReply{"oops}}", {{"f", R"({"s": ")" + filler + '"', false}}}));
}

TEST(ReplyParser, ACutCallDoesNotEndAndLeaksNoMarkup) {
  const std::string arguments = R"({"s": "some text", "i": 12})";
  for (const std::string_view syntax : all_syntaxes()) {
    const std::string text = written(syntax, json_of(arguments));
    for (std::size_t length = text.find("some"); length < text.size();
         length += utf8::first(text.substr(length)).size) {
      const JoinedReply reply = parsed(syntax, text.substr(0, length), true);
      ASSERT_EQ(reply.calls.size(), 1) << text.substr(0, length);
      EXPECT_EQ(reply.content, "");
      EXPECT_TRUE(reply.calls[0].arguments.starts_with(R"({"s": ")"));
      EXPECT_TRUE(!reply.calls[0].ended || reply.calls[0].arguments == arguments) << reply;
    }
  }
}

TEST(ReplyParser, KeepsTheTextAroundCalls) {
  const std::string call = written("hermes", Json::object());
  EXPECT_EQ(parsed("hermes", "Looking.\n" + call + "\n"), one_call("{}", "Looking."));
  EXPECT_EQ(parsed("hermes", "Looking.\n\n" + call), one_call("{}", "Looking.\n"));
  EXPECT_EQ(parsed("hermes", "\n" + call + "\nDone."), one_call("{}", "Done."));
  EXPECT_EQ(parsed("hermes", "One." + call + " Two."), one_call("{}", "One. Two."));
  EXPECT_EQ(parsed("plain", call + "\nIt returned 5."), one_call("{}"));

  ReplySpec without_tools = spec_of("hermes");
  without_tools.tools = nullptr;
  EXPECT_EQ(parsed(without_tools, call), JoinedReply{call});
}

TEST(ReplyParser, StopsAtASecondCallIfOnlyOneIsAllowed) {
  for (const std::string_view syntax : all_syntaxes()) {
    ReplySpec spec = spec_of(syntax);
    spec.single_call = true;
    EXPECT_EQ(parsed(spec, written(syntax, Json::object(), 3)), one_call("{}")) << syntax;
  }
}

TEST(ReplyParser, SeparatesThoughts) {
  const JoinedReply expected{"Yes <think>.\n", {}, "a\n\n <tool_call> b"};
  EXPECT_EQ(parsed("hermes", "\n<think>\na\n\n <tool_call> b\n</think>\n\nYes <think>.\n"), expected);
  EXPECT_EQ(parsed(spec_of("hermes", ReplyStart::thoughts), "a\n\n <tool_call> b</think>Yes <think>.\n"), expected);
  EXPECT_EQ(parsed("hermes", "<think>still\n</thi", true), (JoinedReply{"", {}, "still\n</thi"}));
  EXPECT_EQ(parsed(spec_of("hermes", ReplyStart::continued), " <think>a"), JoinedReply{" <think>a"});
}

TEST(ReplyParser, ThoughtsMayLackATag) {
  EXPECT_EQ(parsed("hermes", "</think>Yes."), JoinedReply{"Yes."});
  for (const char* syntax : {"apertus", "kimi_k2", "mistral", "deepseek_v32", "deepseek_v4"}) {
    EXPECT_EQ(parsed(syntax, "<think>So.\n" + written(syntax, Json::object())),
              (JoinedReply{"", {{"f", "{}"}}, "So."}));
  }
}

TEST(ReplyParser, TakesOffTheTagsAroundAnAnswer) {
  ReplySpec spec = spec_of("hermes");
  spec.format.answer = {"<say>", "</say>", "\n", "over"};
  EXPECT_EQ(parsed(spec, "<think>So.</think>\n<say>\n<say> \n</say>over"), (JoinedReply{"<say> ", {}, "So."}));
  EXPECT_EQ(parsed(spec, "<say>Wait.</say>" + written("hermes", Json::object()) + "over"), one_call("{}", "Wait."));
  EXPECT_EQ(parsed(spec, "It is over at </say>."), JoinedReply{"It is over at </say>."});
  spec.has_set_answer = true;
  EXPECT_EQ(parsed(spec, R"(<say>["</say>"]</say>)"), JoinedReply{R"(["</say>"])"});
}

TEST(ReplyParser, ReadsGemmasThoughtsAndKeys) {
  ReplySpec spec = spec_of("gemma4");
  spec.format.think = {"<|channel>", "<channel|>", "\n", "", "thought"};
  EXPECT_EQ(parsed(spec, "<|channel>thought\nthought so\n<channel|>Yes."), (JoinedReply{"Yes.", {}, "thought so"}));
  EXPECT_EQ(parsed(spec, "<|channel>thought\n<channel|>thought"), JoinedReply{"thought"});
  EXPECT_EQ(parsed(spec, R"(<|tool_call>call:f{xml:lang:<|"|>a\n<|"|>,two words:{é:None},s:'x'}<tool_call|>)"),
            one_call(R"({"xml:lang": "a\\n", "two words": {"é": null}, "s": "x"})"));
}

TEST(ReplyParser, FollowsHarmonysChannels) {
  EXPECT_EQ(parsed("harmony",
                   "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Wait."
                   "<|end|><|start|>assistant<|channel|>final<|message|>a < b<|return|>"),
            (JoinedReply{"Wait.\na < b", {}, "Hm."}));
  EXPECT_EQ(parsed("harmony", "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>fi", true),
            (JoinedReply{"", {}, "Hm."}));
  EXPECT_EQ(parsed("harmony", "No header."), JoinedReply{"No header."});
  EXPECT_EQ(parsed(spec_of("harmony", ReplyStart::continued), " to=day"), JoinedReply{" to=day"});
}

TEST(ReplyParser, KeepsUpWithLongRunsOfNearMisses) {
  for (const std::string_view syntax : {"hermes", "qwen_xml", "harmony"}) {
    for (const std::string_view piece : {" ", "\n", "<", "<tool_cal"}) {
      std::string text;
      while (text.size() < 200'000) text += piece;
      EXPECT_EQ(parsed(syntax, text).content.size(), text.size());
    }
  }
}

TEST(CallSyntax, GoesByQuiresNamesAndVllms) {
  for (const std::string_view syntax : all_syntaxes()) EXPECT_EQ(call_syntax_named(syntax).name, syntax);
  EXPECT_EQ(call_syntax_named("qwen3_coder").name, "qwen_xml");
  EXPECT_EQ(call_syntax_named("gpt-oss").name, "harmony");
  EXPECT_NE(testing::error_of([] { call_syntax_named("other"); }).find("not one of: auto, apertus"), std::string::npos);
}

}  // namespace
}  // namespace quire
