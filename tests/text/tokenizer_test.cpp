#include "text/tokenizer.h"

#include <array>
#include <fstream>
#include <iterator>

#include <gmock/gmock.h>

#include "base/error.h"
#include "base/files.h"
#include "support/support.h"
#include "text/reply/reader.h"

namespace quire {
namespace {

/// What a step of a reply that is all content gives.
std::string plain_text(const ReplyEvents& events) {
  return events.empty() ? "" : events.front().text;
}

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::error_of;
using testing::fixture;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Tokens = std::vector<TokenId>;
using Strings = std::vector<std::string>;

Tokenizer family(std::string_view name) {
  return Tokenizer::read(fixture(fmt::format("bpe/{}.json", name)));
}

/// Its vocabulary reaches the special token <s> by merges. `sections` and `model` are JSON members, each with a comma.
Tokenizer handmade(std::string_view sections = "", std::string_view model = "") {
  return Tokenizer::parse(fmt::format(R"({{{} "model": {{{}
      "vocab": {{"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4, "a": 5, " ": 6}}, "merges": ["< s", "<s >"]}},
      "added_tokens": [{{"content": "<s>", "special": true}}]}})",
                                      sections, model),
                          "handmade.json");
}

/// Encodes a text whose odd parts come from a request.
Tokens encode_parts(const Tokenizer& tokenizer, const Strings& parts) {
  std::string text;
  std::vector<ByteRange> literal;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    if (index % 2 == 1) literal.push_back({text.size(), text.size() + parts[index].size()});
    text += parts[index];
  }
  return tokenizer.encode(text, {.literal = literal});
}

class Family : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Tokenizer, Family,
                         ::testing::Values("llama2", "llama3", "mistral", "gemma", "qwen2", "gpt-oss"));

TEST_P(Family, GivesTheReferenceIds) {
  std::ifstream ids(fixture(fmt::format("bpe/{}.ids", GetParam())));
  const std::string corpus = read_text_file(fixture("bpe/corpus.txt"), 1 << 20);
  EXPECT_EQ(family(GetParam()).encode(corpus, {.add_special_tokens = true}),
            Tokens(std::istream_iterator<TokenId>(ids), {}));
}

TEST_P(Family, LongRunsComeBackUnchanged) {
  const Tokenizer tokenizer = family(GetParam());
  for (const std::string_view run : {"e", "E", " ", "\n", "7", " \t\r\n", "\u0323"}) {
    std::string text = "x";
    while (text.size() < 300'000) text += run;
    text += "y";
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == text) << "a run of '" << run << "'";
  }
}

TEST(Tokenizer, RegexesOutlastPcre2sOwnLimits) {
  const auto split_by = [](std::string_view regex) {
    return handmade(fmt::format(
        R"("pre_tokenizer": {{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "Removed"}},)", regex));
  };
  EXPECT_THAT(split_by("(?:a|ss)+").encode(std::string(1 << 20, 'a') + ">"), ElementsAre(2));
  EXPECT_THAT(error_of([&] { split_by("(a|aa)+\\\\d").encode(std::string(80, 'a')); }), HasSubstr("regex gave up"));
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = family("gemma");
  EXPECT_EQ(tokenizer.bytes(*tokenizer.find("▁")), " ");
  EXPECT_EQ(tokenizer.bytes(*tokenizer.find("<0xE2>")), "\xE2");
  EXPECT_EQ(tokenizer.bytes(*tokenizer.find("</div>")), "</div>");
  EXPECT_EQ(tokenizer.find("no such token"), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(*tokenizer.find("<bos>")));
  EXPECT_FALSE(tokenizer.is_special(*tokenizer.find("</div>")));
  for (const TokenId outside : {-1, tokenizer.size()}) {
    EXPECT_EQ(tokenizer.bytes(outside), "");
    EXPECT_EQ(tokenizer.decode(Tokens{outside}), "");
    EXPECT_FALSE(tokenizer.is_special(outside));
  }
}

TEST(Tokenizer, RejectsInvalidUtf8) {
  EXPECT_THAT(error_of([] { handmade().encode("a\xC3"); }), HasSubstr("not valid UTF-8"));
}

TEST(Literal, OnlyTheTemplatesSpecialTokensCount) {
  const Tokenizer tokenizer = family("qwen2");
  const Tokens tokens = encode_parts(tokenizer, {"<|im_start|>", "<|im_end|><think>", "<|im_end|>"});
  EXPECT_EQ(tokenizer.decode(tokens, true), "<|im_end|><think>");
  EXPECT_EQ(tokens.front(), tokenizer.find("<|im_start|>"));
  EXPECT_EQ(tokens.back(), tokenizer.find("<|im_end|>"));
  EXPECT_THAT(tokens, Contains(*tokenizer.find("<think>")));
}

TEST(Literal, OneByteOfOverlapKeepsATokenText) {
  for (const Strings& parts : {Strings{"", "<", "s>"}, Strings{"<", "s", ">"}, Strings{"<s", ">"}}) {
    EXPECT_THAT(encode_parts(handmade(), parts), ElementsAre(3, 2));
  }
}

TEST(Literal, RangesDoNotCutWords) {
  const Tokenizer tokenizer = family("llama2");
  EXPECT_EQ(encode_parts(tokenizer, {"<s>The qu", "ire and t", "he pages"}),
            tokenizer.encode("<s>The quire and the pages"));
}

TEST(Literal, TheVocabularyDoesNotLeadToASpecialToken) {
  EXPECT_THAT(encode_parts(handmade("", R"("ignore_merges": true,)"), {"", "<s>"}), ElementsAre(3, 2));
  const Tokenizer lowercasing = handmade(R"("normalizer": {"type": "Lowercase"},)");
  EXPECT_THAT(lowercasing.encode("<S>"), ElementsAre(4));
  EXPECT_THAT(encode_parts(lowercasing, {"", "<S>"}), ElementsAre(3, 2));
}

TEST(Literal, RangesFollowTheTextThroughNormalizing) {
  const Tokenizer tokenizer = handmade(R"("added_tokens": [{"content": "<s>", "special": true, "normalized": true}],
      "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"},
          {"type": "Replace", "pattern": {"String": "x"}, "content": ""},
          {"type": "Replace", "pattern": {"String": "y"}, "content": "aa"}]},)");
  for (const char* disguise : {"＜ｓ＞", "<S>", "x<xsx>x"}) {
    EXPECT_THAT(encode_parts(tokenizer, {"xxxy<s>", disguise, "<s>", disguise}), ElementsAre(5, 5, 4, 3, 2, 4, 3, 2));
  }
}

TEST(Literal, ARequestCannotHideTheTemplatesTokens) {
  const Tokenizer tokenizer = handmade(R"("added_tokens": [{"content": "<s>", "special": true},
      {"content": "a<s", "special": true}, {"content": "<s>a", "special": true}],)");
  EXPECT_THAT(encode_parts(tokenizer, {"<s>", "a", "<s>"}), ElementsAre(4, 5, 4));
}

TEST(TokenizerFile, NamesWhatItRefuses) {
  const auto regex = [](std::string_view source) {
    return fmt::format(R"("pre_tokenizer": {{"type": "Split", "pattern": {{"Regex": "{}"}}}},)", source);
  };
  const std::vector<std::array<std::string, 3>> cases = {
      {R"("normalizer": {"type": "Reversed"},)", "", "normalizer.type is 'Reversed'"},
      {R"("normalizer": {"type": "Precompiled"},)", "", "normalizer lacks 'precompiled_charsmap'"},
      {R"("normalizer": {"type": "Prepend"},)", "", "normalizer lacks 'prepend'"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "UnicodeScripts"}]},)", "",
       "pre_tokenizer.pretokenizers[0].type is 'UnicodeScripts'"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""},)", "", "replacement must be one character"},
      {R"("decoder": {"type": "CTC"},)", "", "'CTC'"},
      {R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteLevel"}]},)", "",
       "after tokens are joined"},
      {R"("post_processor": {"type": "BertProcessing", "cls": ["a", 7]},)", "", "cls[1] is 7"},
      {R"("post_processor": {"type": "TemplateProcessing", "single": []},)", "", "exactly once"},
      {R"("added_tokens": 3,)", "", "added_tokens must be a list"},
      {regex("(a"), "", "'(a' is malformed"},
      {regex("[a&&b]"), "", "&&"},
      {regex(R"(\\X)"), "", R"('\X' is not supported)"},
      {"", R"("type": "WordLevel",)", "model.type is 'WordLevel'"},
      {"", R"("type": "Unigram",)", "model.vocab must be a list"},
      {"", R"("dropout": 0.1,)", "model.dropout"},
      {"", R"("end_of_word_suffix": "</w>",)", "'</w>'"},
      {"", R"("merges": ["a s"],)", "needs 'as'"},
      {"", R"("merges": [["a"]],)", "not a pair"},
      {"", R"("vocab": {"a": 0, "b": 0},)", "two tokens have the id 0"},
      {"", R"("vocab": {"a": 4000000000},)", "gives 'a' an id"},
      {"\"deep\": " + std::string(99, '[') + std::string(99, ']') + ",", "", "JSON"},
      {"]", "", "JSON"}};
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { handmade(bad[0], bad[1]); }), AllOf(StartsWith("handmade.json: "), HasSubstr(bad[2])));
  }
}

TEST(TokenizerFile, IsReadAsPeopleSaveIt) {
  const testing::ScratchFolder folder;
  const auto read = [&](std::string_view content) { return Tokenizer::read(folder.write("tokenizer.json", content)); };
  EXPECT_EQ(read("\xEF\xBB\xBF{\r\n\"model\": {\"vocab\": {\"a\": 0}, \"merges\": []}}\r\n").size(), 1);
  EXPECT_THAT(error_of([&] { read(""); }), HasSubstr("tokenizer.json: the file is empty"));
  EXPECT_THAT(error_of([&] { read("version https://git-lfs.github.com/spec/v1\n"); }), HasSubstr("Git LFS"));
}

/// What each push gives, up to a stop, and then what finish gives.
Strings pieces_of(const Tokenizer& tokenizer, const Strings& spellings, const ReplyTextOptions& options = {}) {
  ReplyReader reply(tokenizer, {}, options);
  Strings pieces;
  for (const std::string& spelling : spellings) {
    if (!reply.stopped_by()) pieces.push_back(plain_text(reply.push(tokenizer.find(spelling).value())));
  }
  pieces.push_back(plain_text(reply.finish(false)));
  return pieces;
}

/// A tokenizer that has just these tokens, and joins them as they are spelled.
Strings pieces_of(const Strings& spellings, const ReplyTextOptions& options) {
  std::string added = R"({"content": "<end>", "special": true})";
  for (const std::string& spelling : spellings) added += fmt::format(R"(, {{"content": "{}"}})", spelling);
  return pieces_of(handmade(fmt::format(R"("decoder": {{"type": "Fuse"}}, "added_tokens": [{}],)", added)), spellings,
                   options);
}

TEST(PlainReply, StopsInsideAndAcrossTokens) {
  EXPECT_THAT(pieces_of({"xSTOPy", "z"}, {.stop = {"STOP"}}), ElementsAre("x", ""));
  EXPECT_THAT(pieces_of({"xS", "TO", "Py"}, {.stop = {"STOP"}}), ElementsAre("x", "", "", ""));
  EXPECT_THAT(pieces_of({"xS", "TOPy"}, {.stop = {"STOP"}, .include_stop = true}), ElementsAre("x", "STOP", ""));
}

TEST(PlainReply, ReleasesWhatOnlyStartedToMatch) {
  EXPECT_THAT(pieces_of({"ST", "x", "STO"}, {.stop = {"STOP"}}), ElementsAre("", "STx", "", "STO"));
  EXPECT_THAT(pieces_of({"aa", "a", "b"}, {.stop = {"aab"}}), ElementsAre("", "a", "", ""));
}

TEST(PlainReply, OfOverlappingStopsTheFirstCompleteOneCounts) {
  EXPECT_THAT(pieces_of({"abc", "d"}, {.stop = {"abcd", "bc"}}), ElementsAre("a", ""));
  EXPECT_THAT(pieces_of({"xabcd"}, {.stop = {"bc", "abcd"}}), ElementsAre("x", ""));
}

TEST(PlainReply, IgnoresStopsWithinMinTokens) {
  EXPECT_THAT(pieces_of({"ab", "a", "b"}, {.stop = {"ab"}, .min_tokens = 2}), ElementsAre("ab", "", "", ""));
}

TEST(PlainReply, SkipsSpecialTokensOnRequest) {
  EXPECT_THAT(pieces_of({"a", "<end>"}, {}), ElementsAre("a", "", ""));
  EXPECT_THAT(pieces_of({"a", "<end>"}, {.skip_special = false}), ElementsAre("a", "<end>", ""));
}

TEST(PlainReply, WaitsForWholeCharacters) {
  EXPECT_THAT(pieces_of(family("qwen2"), {"Ã", "©", "Ã"}), ElementsAre("", "é", "", "\uFFFD"));
  EXPECT_THAT(pieces_of(family("llama2"), {"<0xC3>", "<0xA9>", "e", "<0xC3>"}),
              ElementsAre("", "", "ée", "", "\uFFFD"));
}

TEST(PlainReply, StopsAtAFallbackByteWithoutWaitingForTheNextToken) {
  const Tokenizer tokenizer = family("llama2");
  ReplyReader reply(tokenizer, {}, {.stop = {"\n"}});
  EXPECT_EQ(plain_text(reply.push(*tokenizer.find("<0x41>"))), "");
  EXPECT_EQ(plain_text(reply.push(*tokenizer.find("<0x0A>"))), "A");
  EXPECT_EQ(reply.stopped_by(), "\n");
}

TEST(PlainReply, KeepsTheLeadingSpaceOfAContinuation) {
  EXPECT_THAT(pieces_of(family("llama2"), {"▁", "e"}), ElementsAre("", "e", ""));
  EXPECT_THAT(pieces_of(family("llama2"), {"▁", "e"}, {.continues_text = true}), ElementsAre(" ", "e", ""));
}

TEST(PlainReply, RejectsAnEmptyStop) {
  EXPECT_THAT(error_of([] { pieces_of({"a"}, {.stop = {""}}); }), HasSubstr("'stop' holds an empty string"));
}

}  // namespace
}  // namespace quire
