#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "support/support.h"
#include "text/grammar/compiler.h"
#include "text/grammar/thinking_budget.h"
#include "walk.h"

namespace quire::testing {
namespace {

using namespace grammar;
using ::testing::HasSubstr;
using Texts = std::vector<std::string>;

class Rules : public ::testing::Test {
 protected:
  void expect(const Rule& rule, const Texts& accepted, const Texts& refused) {
    const std::shared_ptr<const Constraint> constraint = compiler_.compile(rule);
    for (const std::string& text : accepted) {
      EXPECT_TRUE(accepts(*constraint, tokenizer_, tokenizer_.encode(text))) << text;
    }
    for (const std::string& text : refused) {
      EXPECT_FALSE(accepts(*constraint, tokenizer_, tokenizer_.encode(text))) << text;
    }
  }

  std::vector<TokenId> as_text(const std::string& text) const {
    const ByteRange all{0, text.size()};
    return tokenizer_.encode(text, {.literal = {&all, 1}});
  }

  /// Takes `start`, and gives what is forced after it.
  std::string forced_after(const ThinkingBudget& budget, const std::string& start,
                           const std::optional<Rule>& rule = {}) {
    const auto constraint = limit_thinking(tokenizer_, budget, rule ? compiler_.compile(*rule) : nullptr);
    Walk walk(*constraint, tokenizer_);
    if (!walk.take(tokenizer_.encode(start))) return "refused";
    std::string text;
    while (walk.next() == Walk::Next::more && walk.allowed().size() == 1) {
      text += tokenizer_.bytes(walk.allowed()[0]);
      walk.take(walk.allowed());
    }
    return text;
  }

  const Tokenizer tokenizer_ = Tokenizer::load(fixture("models/llama"));
  const GrammarCompiler compiler_{tokenizer_};
  const Json tool_ = Json::parse(R"({"type": "object", "required": ["path"], "$defs": {"Mode": {"enum": ["r", "w"]}},
      "properties": {"path": {"type": "string", "maxLength": 12}, "mode": {"$ref": "#/$defs/Mode"},
                     "flags": {"type": "array", "items": {"type": ["boolean", "null"]}}}})");
};

TEST_F(Rules, SequencesChoicesAndRepeatsMatchWhatTheySay) {
  expect(sequence({literal("a"), maybe(literal("b")), choice({literal("c"), literal("cd")})}), {"ac", "abcd"},
         {"", "ab", "abb", "acdd"});
  expect(repeat(literal("ab"), 2, 4, literal(",")), {"ab,ab", "ab,ab,ab,ab"}, {"ab", "ab,ab,", "ab,ab,ab,ab,ab"});
  expect(repeat(maybe(literal("a"))), {"", "aaa"}, {"b"});
  expect(repeat(choice({literal(" "), literal("\n")}), 0, 2), {"", " \n"}, {"   "});
  EXPECT_THAT(error_of([&] { compiler_.compile(choice({})); }), HasSubstr("No reply can satisfy"));
}

TEST_F(Rules, OnlyMarkupHasSpecialTokens) {
  const std::string text = "a<|im_start|>b<|im_start|>";
  expect(markup(text), {text}, {});
  expect(literal(text), {}, {text});
  expect(free_text(), {}, {text});
  EXPECT_FALSE(accepts(*compiler_.compile(markup(text)), tokenizer_, as_text(text)));
  EXPECT_TRUE(accepts(*compiler_.compile(literal(text)), tokenizer_, as_text(text)));
}

TEST_F(Rules, FreeTextEndsAtItsFirstMarker) {
  expect(sequence({free_text({"</a>", "<<b"}), markup("</a>"), literal("!")}), {"</a>!", "é</a</a>!", "<</a>!"},
         {"x", "</a>x</a>!", "<<<b</a>!"});
}

TEST_F(Rules, ArgumentsMayBeRawStringsBetweenTags) {
  expect(arguments(tool_, {}, {literal("<p="), literal(">"), literal("</p>"), literal("\n"), {"</p>"}}),
         {"<p=path> \"a\"\n</p>", "<p=path></p>\n<p=mode>w</p>\n<p=flags>[true, null]</p>"},
         {"", "<p=mode>w</p>", "<p=path>a</p>b</p>", "<p=path>thirteen long</p>", "<p=path></p>\n<p=mode>\"w\"</p>"});
}

TEST_F(Rules, ArgumentsMayBeAsInPython) {
  expect(arguments(tool_, {}, {.after_name = literal("="), .separator = literal(", "), .python = true}),
         {R"(path="a\n", flags=[True, None])"}, {R"(path="a", flags=[true])", "path=a"});
}

TEST_F(Rules, CanonicalJsonHasOneSpelling) {
  expect(
      json_object(tool_, {.canonical = true}), {R"({"path": "é/\n\u0001", "flags": [true, false]})"},
      {R"({"path":"a"})", R"({ "path": "a"})", R"({"path": "\u00e9"})", R"({"path": "\/"})", R"({"path": "\u000a"})"});
  expect(json_object(true, {}), {"{}", R"({"a": [1, {"b": null}]})"}, {"[]", "1", " {}", "{} "});
}

TEST_F(Rules, RulesThatAreAlikeAreCompiledOnce) {
  const std::shared_ptr<const Constraint> first = compiler_.compile(json_value(tool_, {}));
  EXPECT_EQ(compiler_.compile(json_value(tool_, {})), first);
  EXPECT_NE(compiler_.compile(json_value(tool_, {.canonical = true})), first);
  EXPECT_NE(sequence({literal("a"), literal("bc")}).digest(), sequence({literal("ab"), literal("c")}).digest());
  for (int other = 0; other < 200; ++other) compiler_.compile(literal(std::to_string(other)));
  EXPECT_EQ(first.use_count(), 1);
}

TEST_F(Rules, ASpentBudgetClosesThinking) {
  EXPECT_EQ(forced_after({3, "", "</t>", "\n</t>\n"}, "12"), "");
  EXPECT_EQ(forced_after({3, "", "</t>", "\n</t>\n"}, "123"), "\n</t>\n");
  EXPECT_EQ(forced_after({0, "", "</t>", "</t><|im_start|>x"}, ""), "</t><|im_start|>x");
  EXPECT_EQ(forced_after({2, "<t>", "</t>", "</t>"}, "\n<t>12"), "</t>");
}

TEST_F(Rules, ABudgetLeavesTheAnswerAlone) {
  EXPECT_EQ(forced_after({6, "", "</t>", "</t>"}, "1</t>23456789"), "");
  EXPECT_EQ(forced_after({2, "<t>", "</t>", "</t>"}, "No thought, though it names <t> and goes on"), "");
}

TEST_F(Rules, AGrammarGoesOnAfterForcedTokensAndHasTheLastWord) {
  const Rule reply = sequence({free_text({"</t>"}), literal("</t>"), literal("42")});
  EXPECT_EQ(forced_after({1, "", "</t>", "</t>"}, "x", reply), "</t>42");
  EXPECT_EQ(forced_after({1, "", "</t>", "</t>\n\n"}, "x", reply), "</t>42");
}

}  // namespace
}  // namespace quire::testing
