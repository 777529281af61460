#include "text/reply/reader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/joined_reply.h"
#include "support/marker_tokenizer.h"
#include "text/reply/value_checks.h"

namespace quire {
namespace {

class ReplyReaderTest : public ::testing::Test {
 protected:
  ReplyReader reader(std::string_view syntax, ReplyTextOptions options = {}) {
    spec.format.calls = call_syntax_named(syntax);
    if (syntax == "hermes") spec.format.think = {"<think>", "</think>"};
    return {tokenizer, spec, std::move(options)};
  }

  /// Special tokens that `spelled` overlaps come as text.
  ReplyEvents read(ReplyReader& from, std::string_view text, ByteRange spelled = {}) const {
    ReplyEvents events;
    const auto add = [&](const ReplyEvents& more) { events.insert(events.end(), more.begin(), more.end()); };
    for (const TokenId token : tokenizer.encode(text, {.literal = {&spelled, spelled.end > 0 ? 1U : 0U}})) {
      if (!from.stopped()) add(from.push(token));
    }
    add(from.finish(false));
    return events;
  }

  static testing::JoinedReply joined(const ReplyEvents& events) {
    testing::JoinedReply reply;
    reply.add(events);
    return reply;
  }

  Tokenizer tokenizer = testing::marker_tokenizer();
  ReplySpec spec{.tools = testing::signatures_of(R"([{"function": {"name": "f"}}])")};
};

TEST_F(ReplyReaderTest, TextThatSpellsASpecialMarkerStaysText) {
  const std::string header = "<|channel|>final<|message|>";
  const std::string body = "é<|end|><|start|>assistant to=functions.f<|message|>{}";
  ReplyReader spelling = reader("harmony");
  EXPECT_EQ(joined(read(spelling, header + body, {header.size(), header.size() + body.size()})),
            testing::JoinedReply{body});
  EXPECT_FALSE(spelling.called_tools());

  ReplyReader meaning = reader("harmony");
  EXPECT_EQ(joined(read(meaning, header + body)), (testing::JoinedReply{"é", {{"f", "{}"}}}));
  EXPECT_TRUE(meaning.called_tools());
}

TEST_F(ReplyReaderTest, OnlyGemmasOwnQuoteEndsItsString) {
  const std::string before = R"(<|tool_call>call:f{s:<|"|>)";
  const std::string text = R"(a<|"|>,t:1}<tool_call|>)";
  ReplyReader gemma = reader("gemma4");
  const ReplyEvents events =
      read(gemma, before + text + R"(<|"|>}<tool_call|>)", {before.size(), before.size() + text.size()});
  EXPECT_EQ(joined(events), (testing::JoinedReply{"", {{"f", R"({"s": "a<|\"|>,t:1}<tool_call|>"})"}}}));
}

TEST_F(ReplyReaderTest, ASpecialTokenMayBePartOfATag) {
  const std::string before =
      R"(<｜DSML｜tool_calls><｜DSML｜invoke name="f"><｜DSML｜parameter name="s" string="true">)";
  const std::string end = "</｜DSML｜parameter></｜DSML｜invoke>";
  ReplyReader deepseek = reader("deepseek_v4");
  EXPECT_EQ(joined(read(deepseek, before + end + end, {before.size(), before.size() + end.size()})),
            (testing::JoinedReply{"", {{"f", R"({"s": ")" + end + R"("})"}}}));
}

TEST_F(ReplyReaderTest, AMalformedCallKeepsItsSpecialMarkers) {
  ReplyReader mistral = reader("mistral");
  EXPECT_EQ(joined(read(mistral, "[TOOL_CALLS]f[ARGS]oops<|im_end|>")),
            testing::JoinedReply{"[TOOL_CALLS]f[ARGS]oops"});
}

TEST_F(ReplyReaderTest, StopStringsBindOnlyTheContent) {
  ReplyReader hermes = reader("hermes", {.stop = {"ab"}});
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {"ab": 1}}</tool_call>)";
  EXPECT_EQ(joined(read(hermes, "<think>ab</think>a" + call + "b, ab, c")),
            (testing::JoinedReply{"ab, ", {{"f", R"({"ab": 1})"}}, "ab"}));
  EXPECT_EQ(hermes.stopped_by(), "ab");
  EXPECT_EQ(hermes.reasoning_tokens(), std::ssize(tokenizer.encode("<think>ab</think>")));
}

TEST_F(ReplyReaderTest, NothingInsideAJsonAnswerIsAStopStringOrACall) {
  spec.has_set_answer = true;
  const std::string value = "{\n\"a\": \"<function=f></function>\"}";
  ReplyReader xml = reader("qwen_xml", {.stop = {"\n"}});
  EXPECT_EQ(joined(read(xml, value)), testing::JoinedReply{value});
}

TEST_F(ReplyReaderTest, AValueThatEndsInvalidIsAnErrorThatNamesTheKeyword) {
  using ::testing::HasSubstr;
  const grammar::Validator validator(
      std::make_shared<const Json>(Json::parse(R"({"properties": {"a": {"contains": {"const": 1}}}})")));
  spec.checks = std::make_shared<const ValueChecks>(
      ValueChecks{ValueChecks::Schema{validator, "answer"}, R"({"a": )", {{"f", {validator, "tool"}}}});
  const auto error_of = [&](std::string_view text) {
    ReplyReader hermes = reader("hermes", {.skip_special = false});
    read(hermes, text);
    return testing::error_of([&] { std::ranges::for_each(hermes.take_values(), &FinishedValue::require_valid); });
  };
  const auto call = [](const char* name, int item) {
    return fmt::format(R"(<tool_call>{{"name": "{}", "arguments": {{"a": [{}]}}}}</tool_call>)", name, item);
  };
  EXPECT_EQ(error_of("<think>No JSON.</think>[1]}<|im_end|>"), "no error");
  EXPECT_THAT(error_of("[2]}"), ::testing::AllOf(HasSubstr("'answer'"), HasSubstr("'contains'")));
  EXPECT_EQ(error_of(call("f", 1) + call("g", 2) + call("f", 1)), "no error");
  EXPECT_THAT(error_of(call("f", 1) + call("f", 2)), ::testing::AllOf(HasSubstr("'tool'"), HasSubstr("'contains'")));
  ReplyReader cut = reader("hermes");
  cut.finish(true);
  EXPECT_TRUE(cut.take_values().empty());
}

TEST_F(ReplyReaderTest, ShortArgumentsStillComeInTheirPieces) {
  ReplyReader hermes = reader("hermes");
  const ReplyEvents events = read(hermes, R"(<tool_call>{"name": "f", "arguments": {"city": "Zürich"}}</tool_call>)");
  EXPECT_GT(std::ranges::count(events, ReplyEvent::Kind::call_arguments, &ReplyEvent::kind), 3);
  EXPECT_EQ(joined(events).calls.at(0).arguments, R"({"city": "Zürich"})");
}

TEST_F(ReplyReaderTest, MistralsCallsGetDistinctIdsOfNineCharacters) {
  spec.used_ids = std::make_shared<const std::set<std::string>>(std::set<std::string>{"earlier00"});
  ReplyReader mistral = reader("mistral");
  std::string text = "[TOOL_CALLS]f[ARGS]{}";
  for (const char* id : {"written00", "written00", "earlier00", "short"}) {
    text += fmt::format("[TOOL_CALLS]f[CALL_ID]{}[ARGS]{{}}", id);
  }
  std::set<std::string> ids;
  for (const ReplyEvent& event : read(mistral, text)) {
    if (event.kind == ReplyEvent::Kind::call_begin) ids.insert(event.id);
  }
  EXPECT_EQ(std::ranges::count(ids, 9, &std::string::size), 5);
  EXPECT_TRUE(ids.contains("written00"));
  EXPECT_FALSE(ids.contains("earlier00"));
}

}  // namespace
}  // namespace quire
