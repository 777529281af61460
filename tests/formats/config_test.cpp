#include "formats/config.h"

#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "formats/generation_config.h"
#include "formats/json.h"
#include "support/support.h"

namespace quire {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using ::testing::Pair;
using testing::ScratchFolder;

Json parse(std::string_view text, const JsonLimits& limits = {}) {
  return parse_json(text, "the text", ErrorKind::bad_request, limits);
}

TEST(Json, KeepsKeysInOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(parse("\xEF\xBB\xBF"
                  R"({"z": 1, "a": [true, null, {"m": -2.5}], "z": "é"})")
                .dump(),
            R"({"z":"é","a":[true,null,{"m":-2.5}]})");
}

TEST(Json, ReadsAnObjectOfManyKeys) {
  std::string text = "{";
  for (int key = 0; key < 200'000; ++key) text += fmt::format("\"{0}\": {0},", key);
  text.back() = '}';
  EXPECT_EQ(parse(text).at("199999"), 199'999);
}

TEST(Json, AcceptsEachLimitAndRefusesOneMore) {
  EXPECT_EQ(parse("[[1,2]]", {.max_bytes = 7, .max_depth = 2, .max_values = 4}).dump(), "[[1,2]]");
  EXPECT_THAT(error_of([] { parse("[[1,2]]", {.max_bytes = 6}); }), HasSubstr("the text is larger than"));
  EXPECT_THAT(error_of([] { parse("[[1,2]]", {.max_depth = 1}); }), HasSubstr("nested deeper than the limit of 1"));
  EXPECT_THAT(error_of([] { parse("[[1,2]]", {.max_values = 3}); }), HasSubstr("limit of 3 JSON values"));
  EXPECT_THAT(error_of([] { parse(std::string(1'000'000, '[')); }), HasSubstr("nested deeper"));
}

TEST(Json, RefusesBrokenTextWithoutQuotingIt) {
  for (const char* text : {"", "{", "[1,]", "{} {}", "1e999", "NaN", "\"secret\xFF\"", R"("secret\ud800")"}) {
    const std::string message = error_of([&] { parse(text); });
    EXPECT_THAT(message, HasSubstr("the text is not valid JSON")) << text;
    EXPECT_THAT(message, ::testing::Not(HasSubstr("secret")));
  }
}

TEST(Config, ReadsValuesAsPublishersWriteThem) {
  const Config config = Config::parse(
      R"({"size": 4096.0, "theta": 150000, "tied": true, "end": 2, "kinds": ["a", "b"], "window": null})", "c.json");
  EXPECT_EQ(config.get<int>("size"), 4096);
  EXPECT_EQ(config.get<double>("theta"), 150000.0);
  EXPECT_TRUE(config.get("tied", false));
  EXPECT_THAT(config.get<std::vector<int>>("end"), ElementsAre(2));
  EXPECT_THAT(config.get<std::vector<std::string>>("kinds"), ElementsAre("a", "b"));
  EXPECT_EQ(config.get("window", 7), 7);
  EXPECT_TRUE(config.mentions("window"));
  EXPECT_FALSE(config.mentions("other"));
}

TEST(Config, ReadsPythonsNumbersOutsideStringsOnly) {
  const Config config = Config::parse(R"({"a": NaN, "text": "\"NaN\\", "b": Infinity, "c": -Infinity})", "c.json");
  EXPECT_FALSE(config.find<double>("a"));
  EXPECT_EQ(config.get<std::string>("text"), "\"NaN\\");
  EXPECT_EQ(config.get<double>("b"), std::numeric_limits<double>::max());
  EXPECT_EQ(config.get<double>("c"), std::numeric_limits<double>::lowest());
}

TEST(Config, ErrorsNameTheFileTheWholeKeyAndTheValue) {
  const Config text =
      *Config::parse(R"({"text": {"half": 0.5, "huge": 4294967296, "list": [1, "2"]}})", "c.json").section("text");
  EXPECT_EQ(error_of([&] { text.get<int>("size"); }), "c.json: 'text.size' is missing");
  EXPECT_EQ(error_of([&] { text.get<bool>("half"); }), "c.json: 'text.half' must be true or false, not 0.5");
  EXPECT_THAT(error_of([&] { text.get<int>("half"); }), HasSubstr("must be a whole number"));
  EXPECT_THAT(error_of([&] { text.get<int>("huge"); }), HasSubstr("not 4294967296"));
  EXPECT_THAT(error_of([&] { text.get<std::vector<int>>("list"); }), HasSubstr("a list of whole numbers"));
  EXPECT_THAT(error_of([&] { text.section("list"); }), HasSubstr("'text.list' must be an object"));
  EXPECT_EQ(error_of([] { Config::parse("[]", "c.json"); }), "c.json must hold a JSON object, not []");
}

TEST(Config, ReadsAFileSavedOnWindows) {
  const ScratchFolder folder;
  EXPECT_EQ(Config::read(folder.write("c.json", "\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n\r\n")).get<int>("a"), 1);
}

TEST(GenerationConfig, GathersEndTokensAndSamplingDefaults) {
  const ScratchFolder folder;
  EXPECT_TRUE(read_generation_config(folder.path()).end_tokens.empty());

  folder.write("config.json", R"({"eos_token_id": 1, "text_config": {"eos_token_id": [-1, 7]}})");
  folder.write("generation_config.json", R"({"eos_token_id": [1, 106], "temperature": 0.5, "top_k": 20})");
  const GenerationConfig config = read_generation_config(folder.path());
  EXPECT_THAT(config.end_tokens, ElementsAre(1, 7, 106));
  EXPECT_EQ(config.temperature, 0.5F);
  EXPECT_EQ(config.top_k, 20);
  EXPECT_FALSE(config.top_p);

  folder.write("generation_config.json", R"({"do_sample": false, "temperature": 0.5})");
  EXPECT_EQ(read_generation_config(folder.path()).temperature, 0.0F);

  folder.write("generation_config.json", R"({"top_p": 95})");
  EXPECT_THAT(error_of([&] { read_generation_config(folder.path()); }),
              HasSubstr("generation_config.json: 'top_p' must be from 0 to 1, not 95"));
}

TEST(GenerationConfig, TakesNamedTokensFromTheFileThatTransformersPrefers) {
  const ScratchFolder folder;
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "</map>"}, "unk_token": "<unk>"})");
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>", "add_bos_token": true, "pad_token": null})");
  EXPECT_THAT(read_generation_config(folder.path()).named_tokens,
              ElementsAre(Pair("eos_token", "</map>"), Pair("unk_token", "<unk>")));

  folder.write("tokenizer_config.json",
               R"({"added_tokens_decoder": {}, "eos_token": "</s>", "extra_special_tokens": {"boi_token": "<i>"}})");
  EXPECT_THAT(read_generation_config(folder.path()).named_tokens,
              ElementsAre(Pair("boi_token", "<i>"), Pair("eos_token", "</s>"), Pair("unk_token", "<unk>")));
}

}  // namespace
}  // namespace quire
