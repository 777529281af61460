#include "formats/weight_files.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace quire {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using testing::ScratchFolder;
using ::testing::StartsWith;

constexpr const char* kIndex = "model.safetensors.index.json";

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string member(std::string_view name, std::string_view type, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, type, shape, offsets);
}

/// A file of the two one-byte tensors "a" and "b".
std::string two_tensors(const std::string& data) {
  return safetensors("{" + member("a", "U8", "1", "0, 1") + "," + member("b", "U8", "1", "1, 2") + "}", data);
}

std::string parse_error(const std::string& file) {
  return error_of([&] { parse_safetensors(std::as_bytes(std::span(file)), "w.safetensors"); });
}

/// Every tensor's name and bytes, as "a=1 b=2 ".
std::string contents(const fs::path& folder) {
  const WeightFiles files(folder);
  files.drop_resident();
  std::string text;
  for (const auto& [name, entry] : files.tensors()) {
    const std::string_view bytes(reinterpret_cast<const char*>(entry.tensor.bytes.data()), entry.tensor.bytes.size());
    text += fmt::format("{}={} ", name, bytes);
  }
  return text;
}

TEST(Safetensors, AHeaderAloneGivesTypesAndShapes) {
  const std::string start = safetensors("{" + member("t", "BF16", "2, 3", "0, 12") + "}", "");
  const StoredTensor tensor = parse_safetensors_header(std::as_bytes(std::span(start)), "w.safetensors").at("t");
  EXPECT_EQ(tensor.type, "BF16");
  EXPECT_THAT(tensor.shape, ElementsAre(2, 3));
  EXPECT_TRUE(tensor.bytes.empty());
}

TEST(Safetensors, ReadsScalarsEmptyTensorsAndPaddedHeaders) {
  const std::string file =
      safetensors(R"({"__metadata__": {"format": "pt"},)" + member("matrix", "BF16", "1, 3", "4, 10") + "," +
                      member("empty", "F32", "0, 5", "4, 4") + "," + member("scalar", "F32", "", "0, 4") + "}   ",
                  "0123456789");
  const auto tensors = parse_safetensors(std::as_bytes(std::span(file)), "w.safetensors");
  ASSERT_EQ(tensors.size(), 3U);
  EXPECT_EQ(tensors.at("matrix").type, "BF16");
  EXPECT_THAT(tensors.at("matrix").shape, ElementsAre(1, 3));
  EXPECT_EQ(tensors.at("matrix").bytes.front(), std::byte{'4'});
  EXPECT_EQ(tensors.at("scalar").bytes.size(), 4U);
  EXPECT_TRUE(tensors.at("empty").bytes.empty());
}

TEST(Safetensors, AFileCutAnywhereSaysSo) {
  const std::string file = two_tensors("12");
  for (std::size_t size = 0; size < file.size(); ++size) {
    EXPECT_THAT(parse_error(file.substr(0, size)), StartsWith("w.safetensors is cut short")) << size;
  }
}

TEST(Safetensors, AnInconsistentHeaderNamesTheTensor) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {member("t", "F32", "2", "0, 4"), "tensor 't' is given 4 bytes, but F32 of shape [2] takes 8"},
      {member("t", "F32", "4294967296, 4294967296", "0, 0"), "tensor 't' has a shape whose size overflows"},
      {member("t", "F32", "0, 4294967296, 4294967296", "0, 0"), "tensor 't' has a shape whose size overflows"},
      {member("t", "F32", "-1", "0, 4"), "tensor 't' needs a list of whole numbers"},
      {member("t", "F32", "1", "18446744073709551612, 0"), "tensor 't' needs a list of whole numbers"},
      {member("t", "F32", "1", "4, 0"), "tensor 't' has data_offsets that are not a start and an end"},
      {member("t", "F32", "1", "0"), "tensor 't' has data_offsets that are not a start and an end"},
      {member("t", "F32", "1", "9223372036854775803, 9223372036854775807"), "is cut short: tensor 't'"},
      {member("t", "F32", "1,1,1,1,1,1,1,1,1", "0, 4"), "tensor 't' has more than 8 dimensions"},
      {member("t", "Q7", "1", "0, 4"), "tensor 't' has the unknown dtype 'Q7'"},
      {member("t", "F4", "3", "0, 1"), "tensor 't' does not fill a whole number of bytes"},
      {member("t", "U8", "2", "2, 4"), "tensor 't' follows a gap"},
      {member("t", "U8", "2", "0, 2"), "2 bytes follow its last tensor"},
      {member("s", "U8", "3", "0, 3") + "," + member("t", "U8", "2", "2, 4"), "tensor 't' overlaps another"},
      {R"("t": 5)", "tensor 't' has no dtype"},
      {R"("t": )", "is damaged: its header is not valid JSON"},
  };
  for (const auto& [members, message] : cases) {
    EXPECT_THAT(parse_error(safetensors("{" + members + "}", "1234")), HasSubstr(message));
  }
}

TEST(WeightFiles, LoadsOnlyWhatTheIndexNamesThroughLinks) {
  const ScratchFolder cache;
  const fs::path snapshot = cache.write("snapshot/model.safetensors", "a stray file").parent_path();
  cache.write("blobs/index", R"({"weight_map": {"a": "one.safetensors", "b": "more/two.safetensors"}})");
  cache.write("blobs/one", two_tensors("1x"));
  cache.write("snapshot/more/two.safetensors", two_tensors("x2"));
  fs::create_symlink("../blobs/index", snapshot / kIndex);
  fs::create_symlink("../blobs/one", snapshot / "one.safetensors");
  EXPECT_EQ(contents(snapshot), "a=1 b=2 ");

  fs::remove(cache.path() / "blobs/one");
  EXPECT_THAT(error_of([&] { contents(snapshot); }), HasSubstr("one.safetensors is a link to a file that is missing"));
}

TEST(WeightFiles, LoadsALoneFileOfAnyNameAndPrefersTheUsualName) {
  const ScratchFolder folder;
  folder.write("weights.safetensors", two_tensors("12"));
  folder.write("._weights.safetensors", "what macOS leaves behind");
  EXPECT_EQ(contents(folder.path()), "a=1 b=2 ");
  folder.write("model.safetensors", two_tensors("34"));
  EXPECT_EQ(contents(folder.path()), "a=3 b=4 ");
}

TEST(WeightFiles, AWholeFileOrSetOfShardsOverrulesAnIndexWhoseShardsAreMissing) {
  const ScratchFolder folder;
  folder.write(kIndex, R"({"weight_map": {"a": "model-00001-of-00005.safetensors"}})");
  folder.write("model-00001-of-00002.safetensors", two_tensors("12"));
  EXPECT_THAT(error_of([&] { contents(folder.path()); }), HasSubstr("model-00001-of-00005.safetensors is missing"));
  folder.write("model-00002-of-00002.safetensors", two_tensors("34"));
  EXPECT_THAT(error_of([&] { contents(folder.path()); }), HasSubstr("both hold tensor 'a'"));
  folder.write("model-00002-of-00002.safetensors", safetensors("{" + member("c", "U8", "1", "0, 1") + "}", "3"));
  EXPECT_EQ(contents(folder.path()), "a=1 b=2 c=3 ");
  folder.write("model.safetensors", two_tensors("56"));
  EXPECT_EQ(contents(folder.path()), "a=5 b=6 ");
}

TEST(WeightFiles, AdaptersAndMistralsOwnFilesAreNotTakenForTheModel) {
  EXPECT_THAT(unindexed_weight_files({"adapter_model.safetensors", "consolidated.safetensors", "w.safetensors"}),
              ElementsAre("w.safetensors"));
  EXPECT_THAT(unindexed_weight_files({"consolidated-00001-of-00001.safetensors"}), ::testing::IsEmpty());
}

TEST(WeightFiles, LoadsShardsThatTransformersReads) {
  const WeightFiles files(testing::fixture("models/llama_odd"));
  const FileTensor& head = files.tensors().at("lm_head.weight");
  EXPECT_THAT(head.tensor.shape, ElementsAre(323, 72));
  EXPECT_THAT(head.file, ::testing::EndsWith("model-00003-of-00003.safetensors"));
}

TEST(WeightFiles, ABrokenFolderNamesTheFileAndTheWayOut) {
  struct Case {
    std::vector<std::pair<std::string, std::string>> files;
    std::string message;
  };
  const std::string good = two_tensors("12");
  const auto index = [](std::string_view shard) { return fmt::format(R"({{"weight_map": {{"c": "{}"}}}})", shard); };
  const std::vector<Case> cases = {
      {{}, "holds no weights; it needs model.safetensors"},
      {{{"pytorch_model.bin", ""}}, "pytorch_model.bin is a PyTorch file, which Quire cannot read; convert"},
      {{{"model.safetensors", "version https://git-lfs.github.com/spec/v1\n"}}, "model.safetensors is a Git LFS stub"},
      {{{"model.safetensors", "<!DOCTYPE html>"}}, "model.safetensors is not a safetensors file; download it again"},
      {{{"model.safetensors", ""}}, "model.safetensors is cut short"},
      {{{"model-00001-of-00002.safetensors", good}}, "but no model.safetensors.index.json"},
      {{{"a.safetensors", good}, {"b.safetensors", good}}, "a.safetensors and others but no"},
      {{{kIndex, index("s.safetensors")}}, "s.safetensors is missing; download it again"},
      {{{kIndex, index("s.safetensors")}, {"s.safetensors", good}}, "s.safetensors lacks tensor 'c'"},
      {{{kIndex, "{}"}}, "index.json has no 'weight_map'"},
      {{{kIndex, index("../s.safetensors")}}, "must name a file inside the model's folder"},
      {{{kIndex, index("more/../../s.safetensors")}}, "must name a file inside the model's folder"},
      {{{kIndex, index("/s.safetensors")}}, "must name a file inside the model's folder"},
      {{{kIndex, index("s\\u0000.safetensors")}}, "must name a file inside the model's folder"},
  };
  for (const Case& broken : cases) {
    const ScratchFolder folder;
    for (const auto& [name, content] : broken.files) folder.write(name, content);
    EXPECT_THAT(error_of([&] { contents(folder.path()); }), HasSubstr(broken.message));
  }
}

}  // namespace
}  // namespace quire
