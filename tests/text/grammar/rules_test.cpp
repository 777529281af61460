#include <future>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/interrupts.h"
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

constexpr LiteralStyle kPython{.python_booleans = true, .python_null = true};

TEST_F(Rules, ArgumentsMayBeAsInPython) {
  expect(arguments(tool_, {},
                   {.after_name = literal("="), .separator = literal(", "), .outer = kPython, .inner = kPython}),
         {R"(path="a\n", flags=[True, None])"}, {R"(path="a", flags=[true])", "path=a"});
}

TEST_F(Rules, AnArgumentMayBeSpelledOtherwiseThanTheValuesInsideIt) {
  expect(arguments(Json::parse(R"({"properties": {"a": {}}})"), {.canonical = true},
                   {.after_name = literal("="), .outer = kPython, .inner = {.single_quotes = true}}),
         {"a=True", "a=[true]", R"(a={'k': 'it\'s "so"\n', "l": "'"})"}, {"a=true", "a=[True]", "a='x'", "a=['it's']"});
}

TEST_F(Rules, AnArgumentMayNameItsTypeAndRepeatItsName) {
  ArgumentSyntax syntax{literal("<"), literal(" "), literal("</"), {}, {"</"}};
  syntax.before_type.items.fill(literal("json>"));
  syntax.before_type[JsonType::string] = literal("text>");
  syntax.after_closing_name = literal(">");
  expect(arguments(Json::parse(R"({"properties": {"a": {"type": ["string", "integer"]}, "b": {"const": 1}}})"), {},
                   syntax),
         {"<a text>x</a>", "<a text>1</a><b json>1</b>", "<a json>1</a>"},
         {"<a json>x</a>", "<b text>1</b>", "<a text>x</b>"});
}

TEST_F(Rules, ArgumentsMayHaveAQuoteOfTheirOwnAndBareKeys) {
  const Json schema = Json::parse(
      R"({"properties": {"a": {"type": "string"}, "b": {"type": "object"}, "c": {"const": {"d": ["e", null]}}}})");
  expect(arguments(schema, {.canonical = true},
                   {.after_name = literal(":"),
                    .separator = literal(","),
                    .raw_string_ends = {"<|im_start|>"},
                    .quote = markup("<|im_start|>"),
                    .inner = {.python_null = true}}),
         {"a:<|im_start|>\"\n<|im_start|>,b:{x:[1,true],y:None}", "c:{d:[<|im_start|>e<|im_start|>,None]}"},
         {R"(a:"x")", "a:x", "b:{x:1, y:2}", "b:{:1}", R"(b:{"x":1})", "b:{x:null}"});
}

TEST_F(Rules, ItemsAreUniqueOnlyInsideTheirArrayWhateverIsAroundIt) {
  const Json schema = Json::parse(R"({"properties": {"a": {"type": "array", "uniqueItems": true}}})");
  const Rule call =
      arguments(schema, {.strict = true, .canonical = true}, {.after_name = literal("="), .inner = kPython});
  expect(sequence({free_text({"!"}), literal("!"), call}), {R"([1, 1]["!a=[True, None, [1, 1]])"},
         {R"(["!a=[True, None, True])"});
}

TEST_F(Rules, OnlySchemasThatMasksLeaveOpenHaveValidators) {
  const Json open = Json::parse(R"({"type": "array", "contains": {"const": 1}})");
  compiler_.compile(choice({json_value(tool_, {"x"}), json_value(open, {"y"}), json_value(open, {"z"})}));
  const Rule rule = choice({json_value(tool_, {"a"}), json_value(open, {"b"}), json_value(open, {"c"})});
  const std::map<std::string, Validator> validators = compiler_.compile(rule)->validators(rule);
  EXPECT_THAT(validators, ::testing::ElementsAre(::testing::Key("b"), ::testing::Key("c")));
  EXPECT_FALSE(validators.at("c").check("[1.0]"));
  EXPECT_EQ(validators.at("c").check("[2]").value().keyword, "contains");
}

TEST_F(Rules, SchemasThatAddUpPastTheLimitAreRefusedBeforeAnyIsBuilt) {
  std::vector<Rule> tools{json_value(Json{{"type", "malformed"}}, {"first"})};
  for (const char letter : {'a', 'b', 'c', 'd', 'e'}) {
    tools.push_back(json_value(Json{{"description", std::string(1'000'000, letter)}}, {std::string(1, letter)}));
  }
  EXPECT_THAT(error_of([&] { compiler_.compile(choice(tools)); }),
              HasSubstr("'e' takes the request's schemas past the limit of 4"));
}

TEST_F(Rules, ACompilationMayBeInterruptedAtAnyPointAndHoldsUpNoOther) {
  const Rule rule = json_value(tool_, {});
  int interruptions = 0;
  for (bool is_done = false; !is_done;) {
    int checks = 0;
    const InterruptScope scope([&](std::size_t /*bytes*/) {
      if (++checks <= interruptions) return;
      std::async(std::launch::async, [&] { compiler_.compile(literal(std::to_string(checks))); }).get();
      throw Interrupted();
    });
    try {
      is_done = compiler_.compile(rule) != nullptr;
    } catch (const Interrupted&) {
      ++interruptions;
    }
  }
  EXPECT_GT(interruptions, 3);
  expect(rule, {R"({"path": "a"})"}, {"{}"});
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
