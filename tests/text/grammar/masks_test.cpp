#include <future>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "support/support.h"
#include "text/grammar/assemble.h"
#include "text/grammar/compiler.h"
#include "text/grammar/token_grammar.h"
#include "walk.h"

namespace quire::testing {
namespace {

using namespace grammar;

/// Every byte, some of them twice, and random runs of pieces that matter to JSON and to UTF-8.
Tokenizer awkward_tokenizer() {
  const std::vector<std::string> pieces{"a", "b", "abc", "long word", " ", "1", "\"", "\\", "u00", "\n", ",",
                                        ":", "{", "}",   "[",         "]", "é", "中", "😀", "</",  "t>", "\x7F"};
  Json vocabulary;
  const auto add = [&](const std::string& token) { vocabulary.emplace(token, vocabulary.size()); };
  for (int byte = 0; byte < 256; ++byte) add(fmt::format("<0x{:02X}>", byte));
  std::mt19937 random(1);
  for (int count = 0; count < 600; ++count) {
    std::string token;
    for (unsigned left = 1 + random() % 4; left > 0; --left) {
      token += pieces[random() % (count % 2 == 0 ? 6 : pieces.size())];
    }
    add(token);
  }
  const Json file{{"model", {{"vocab", vocabulary}, {"merges", Json::array()}, {"byte_fallback", true}}},
                  {"decoder", {{"type", "ByteFallback"}}}};
  return Tokenizer::parse(file.dump(), "awkward.json");
}

std::vector<Rule> varied_rules() {
  std::vector<Rule> rules{sequence({free_text({"</t>", "abcab"}), literal("</t>"), json_object(true, {})})};
  for (const char* schema : {
           R"({"type": "array", "minItems": 3, "items": {"type": "string", "minLength": 5, "maxLength": 40}})",
           R"({"type": "array", "minItems": 3, "items": {"type": "string", "pattern": "^.{3}[^é]{0,20}b$"}})",
           R"({"type": "array", "minItems": 3, "items": {"type": "string", "pattern": "^[a-z 中]{30,90}$"}})",
           R"({"type": "string", "pattern": "ab1", "maxLength": 30})",
           R"({"type": "object", "properties": {"abc": {}, "ab": {"enum": ["中", 11]}}, "additionalProperties": true})",
       }) {
    rules.push_back(json_value(Json::parse(schema), {.strict = true}));
  }
  return rules;
}

/// The slow twin of the trie: it tries each token, byte by byte.
std::vector<TokenId> allowed_one_by_one(Machine& machine, Machine::State state, const Tokenizer& tokenizer,
                                        Allowance& allowance) {
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    Machine::State reached = state;
    for (const char byte : tokenizer.bytes(token)) reached = machine.step(reached, byte, allowance);
    if (reached != Machine::kDead) tokens.push_back(token);
  }
  return tokens;
}

TEST(Masks, EqualThoseOfTryingEachTokenOnAnyThreadAndWhateverWasForgotten) {
  const Tokenizer tokenizer = awkward_tokenizer();
  const auto trie = std::make_shared<TokenTrie>(tokenizer);
  for (const Rule& rule : varied_rules()) {
    const Assembly assembly = assemble(rule, tokenizer);
    const Network& network = assembly.network;
    // With the last limits, it is the memory of all grammars that runs out.
    for (const auto& [for_one, for_all] : {std::pair(20'000, 8'000'000), {8'000'000, 8'000'000}, {1'280'000, 20'000}}) {
      const auto memory = std::make_shared<LearntMemory>(for_one, for_all);
      const TokenGrammar grammar(assembly, tokenizer, trie, memory, for_one < for_all ? 1 : 2);
      const auto compare = [&](unsigned seed) {
        std::mt19937 random(seed);
        Allowance allowance(1'000'000'000);
        Machine machine(network);
        Machine::State state = machine.start(allowance);
        Walk walk(grammar, tokenizer);
        for (int count = 0; count < 60; ++count) {
          ASSERT_EQ(walk.allowed(), allowed_one_by_one(machine, state, tokenizer, allowance));
          ASSERT_EQ(walk.next() == Walk::Next::may_end, machine.accepts(state));
          const std::optional<TokenId> token = walk.take_any(random);
          if (!token) return;
          for (const char byte : tokenizer.bytes(*token)) state = machine.step(state, byte, allowance);
        }
      };
      const std::future<void> beside = std::async(std::launch::async, compare, 1);
      compare(2);
      compare(3);
      beside.wait();
      EXPECT_LT(grammar.bytes(), network.bytes() + std::min(for_one, for_all) + 10'000);
      EXPECT_EQ(memory->used, grammar.bytes() - network.bytes());
    }
  }
}

TEST(Masks, RepliesThatRunAtOnceHaveMatchersOfTheirOwnWhichEndWithThem) {
  const Tokenizer tokenizer = awkward_tokenizer();
  const auto memory = std::make_shared<LearntMemory>(8'000'000);
  const TokenGrammar grammar(assemble(json_object(true, {}), tokenizer), tokenizer,
                             std::make_shared<TokenTrie>(tokenizer), memory, 3);
  const Walk first(grammar, tokenizer);
  const std::size_t learnt_by_one = memory->used;
  std::vector<Walk> others;
  for (const int matchers : {2, 3, 3}) {
    EXPECT_EQ(others.emplace_back(grammar, tokenizer).allowed(), first.allowed());
    EXPECT_EQ(memory->used, matchers * learnt_by_one);
  }
  others.clear();
  EXPECT_EQ(memory->used, learnt_by_one);
}

TEST(Masks, ACloneGoesItsOwnWay) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("models/llama"));
  const Json schema = Json::parse(R"({"type": "array", "uniqueItems": true, "items": {"enum": [1, 2, 3]}})");
  const auto constraint = GrammarCompiler(tokenizer).compile(json_value(schema, {.strict = true}));
  Walk walk(*constraint, tokenizer);
  ASSERT_TRUE(walk.take(tokenizer.encode("[1,")));
  Walk clone = walk.clone();
  EXPECT_TRUE(clone.take(tokenizer.encode("2,")));
  EXPECT_FALSE(clone.take(tokenizer.encode("1]")));
  EXPECT_TRUE(walk.take(tokenizer.encode("3,2]")));
}

TEST(Masks, OfUniqueItemsEqualThoseOfTryingEachToken) {
  const Tokenizer tokenizer = awkward_tokenizer();
  const auto trie = std::make_shared<TokenTrie>(tokenizer);
  for (const char* items :
       {R"({"enum": ["a", "ab", "é", 1, 11, [], {}]})", R"({"pattern": "^[ab]?$", "type": "string"})",
        R"({"type": "array", "maxItems": 2, "uniqueItems": true, "items": {"enum": [1, ""]}})"}) {
    const Json schema{{"type", "array"}, {"uniqueItems", true}, {"minItems", 3}, {"items", Json::parse(items)}};
    const Assembly assembly = assemble(json_value(schema, {.strict = true}), tokenizer);
    const TokenGrammar grammar(assembly, tokenizer, trie, std::make_shared<LearntMemory>(20'000), 1);
    std::mt19937 random(1);
    Allowance allowance(1'000'000'000);
    Machine machine(assembly.network);
    const auto read = [&](TokenId token, Machine::State state, UniqueItems& unique) {
      for (const char byte : tokenizer.bytes(token)) state = unique.advance(machine, state, byte, allowance);
      return state;
    };
    Machine::State state = machine.start(allowance);
    UniqueItems unique;
    for (Walk walk(grammar, tokenizer); walk.next() == Walk::Next::more;) {
      std::vector<TokenId> expected = allowed_one_by_one(machine, state, tokenizer, allowance);
      std::erase_if(expected, [&](TokenId token) {
        UniqueItems copy = unique;
        return !copy.can_go_on(machine, read(token, state, copy), allowance);
      });
      ASSERT_EQ(walk.allowed(), expected);
      state = read(walk.take_any(random).value(), state, unique);
    }
    EXPECT_TRUE(machine.accepts(state));
  }
}

TEST(Masks, DeepAmbiguousNestingDoesNotMultiplyTheWork) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("models/llama"));
  const Json schema = Json::parse(R"({"anyOf": [{"type": "null"},
      {"type": "object", "properties": {"a": {"$ref": "#"}, "b": {"const": 1}}, "required": ["a", "b"]},
      {"type": "object", "properties": {"a": {"$ref": "#"}, "c": {"const": 2}}, "required": ["a", "c"]}]})");
  std::string text = "null";
  for (int depth = 0; depth < 600; ++depth) {
    text = fmt::format(R"({{"a":{},{}}})", text, depth % 3 == 0 ? R"("b":1)" : R"("c":2)");
  }
  const auto constraint = GrammarCompiler(tokenizer).compile(json_value(schema, {}));
  EXPECT_TRUE(accepts(*constraint, tokenizer, tokenizer.encode(text)));
  EXPECT_FALSE(accepts(*constraint, tokenizer, tokenizer.encode(text + "}")));
}

TEST(Masks, OneThatTakesTooMuchWorkIsGivenUp) {
  const Tokenizer tokenizer = Tokenizer::load(fixture("models/llama"));
  const auto constraint = GrammarCompiler(tokenizer).compile(repeat(maybe(literal("a")), 0, 1'000'000'000));
  EXPECT_EQ(Walk(*constraint, tokenizer).next(), Walk::Next::overworked);
}

}  // namespace
}  // namespace quire::testing
