// Which tensors a model reads.

#include <fstream>
#include <set>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "models/model.h"
#include "models/safetensors_source.h"
#include "support/support.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Takes weights, and keeps none.
class NoBackend final : public WeightSink {
 public:
  MatrixId add_matrix(const MatrixSource& /*source*/) override { return {}; }
  VectorId add_vector(const std::vector<float>& /*values*/) override { return {}; }
  std::size_t weight_bytes() const override { return 0; }
};

/// A published list of names, which has N for a layer's number, and for some of them a shape.
class ListedTensors final : public TensorSource {
 public:
  explicit ListedTensors(const std::filesystem::path& list) {
    std::ifstream lines(list);
    for (std::string line; std::getline(lines, line);) {
      const std::size_t shape = line.find('[');
      shapes_[line.substr(0, line.find(' '))] = shape == std::string::npos ? "" : line.substr(shape);
    }
  }

  /// Those that were never asked for, so that the loader reports them unless it knows to skip them.
  std::vector<std::string> names() const override {
    std::vector<std::string> names;
    for (const auto& listed : shapes_) {
      if (!asked_.contains(listed.first)) names.push_back(listed.first);
    }
    return names;
  }

  bool contains(const std::string& name) const override { return shapes_.contains(pattern(name)); }

  FileTensor get(const std::string& name, const StoredTensor& expected) const override {
    const auto listed = shapes_.find(pattern(name));
    if (listed == shapes_.end()) fail(ErrorKind::bad_file, "{} is missing", name);
    if (!listed->second.empty() && expected.type.empty()) {  // The loader only asks for the shape.
      return {{.shape = Json::parse(listed->second).get<std::vector<std::int64_t>>()}, ""};
    }
    if (!listed->second.empty()) {
      EXPECT_EQ(listed->second, fmt::format("[{}]", fmt::join(expected.shape, ", "))) << name;
    }
    asked_.insert(listed->first);
    return {expected, ""};
  }

 private:
  static std::string pattern(std::string name) {
    const std::size_t layers = std::min(name.find("layers."), name.find("blocks."));
    if (layers == std::string::npos) return name;
    const std::size_t number = name.find('.', layers) + 1;
    return name.replace(number, name.find('.', number) - number, "N");
  }

  std::map<std::string, std::string> shapes_;
  mutable std::set<std::string> asked_;
};

std::vector<std::string> unused(const Config& config, const TensorSource& tensors) {
  NoBackend backend;
  return load_model(describe_model(config), tensors, backend, {}).unused;
}

/// A config with more keys, which overrule its own.
Config config_with(const std::filesystem::path& file, const std::string& keys) {
  std::string text = read_text_file(file, 1 << 20);
  return Config::parse(text.insert(text.rfind('}'), keys), "config.json");
}

TEST(Tensors, EveryPublishedNameIsUsedOrKnowinglySkippedAndNoneIsMissing) {
  const std::optional<std::filesystem::path> folder = samples();
  if (!folder) GTEST_SKIP() << "QUIRE_SAMPLES does not name the folder of published configs";
  struct Case {
    std::string list, config, keys;
  };
  for (const Case& one : {Case{"Qwen--Qwen3.6-35B-A3B", "Qwen--Qwen3.5-35B-A3B", ""},
                          {"mlx-community--Qwen3.5-9B-MLX-8bit", "Qwen--Qwen3.5-9B",
                           R"(, "quantization": {"group_size": 64, "bits": 8})"},
                          {"openai--gpt-oss-20b", "openai--gpt-oss-20b", ""}}) {
    const Config config = config_with(*folder / "configs" / (one.config + ".json"), one.keys);
    EXPECT_THAT(unused(config, ListedTensors(*folder / "tensors" / (one.list + ".txt"))), IsEmpty()) << one.list;
  }
}

TEST(Tensors, EveryTensorOfEveryTinyModelIsUsedOrKnowinglySkipped) {
  for (const auto& folder : std::filesystem::directory_iterator(fixture("models"))) {
    const WeightFiles files(folder.path());
    EXPECT_THAT(unused(Config::read(folder.path() / "config.json"), SafetensorsSource(files)), IsEmpty()) << folder;
  }
}

// MLX's first uploads of Mixtral have the publisher's names. This one has quantised none of its matrices.
TEST(Tensors, AnMlxModelMayHaveATensorForEachExpert) {
  const WeightFiles files(fixture("models/mixtral"));
  const SafetensorsSource tensors(files);
  ASSERT_TRUE(tensors.contains("model.layers.0.block_sparse_moe.experts.0.w1.weight"));
  const Config config =
      config_with(fixture("models/mixtral/config.json"), R"(, "quantization": {"group_size": 32, "bits": 4})");
  EXPECT_THAT(unused(config, tensors), IsEmpty());
}

TEST(Tensors, ThoseThatTheConfigLeavesOutAreReported) {
  const WeightFiles files(fixture("models/llama_odd"));
  const Config config = config_with(fixture("models/llama_odd/config.json"), R"(, "mlp_bias": false)");
  const std::vector<std::string> names = unused(config, SafetensorsSource(files));
  EXPECT_EQ(names.size(), 6);
  EXPECT_THAT(names, ::testing::Each(AllOf(HasSubstr(".mlp."), HasSubstr(".bias"))));
}

TEST(Tensors, QuantisedOnesThatDoNotFitTheConfigAreNamed) {
  const auto error_with = [](const std::string& model, const std::string& keys) {
    const WeightFiles files(fixture("models/" + model));
    return error_of(
        [&] { unused(config_with(fixture("models/" + model + "/config.json"), keys), SafetensorsSource(files)); });
  };
  EXPECT_THAT(error_with("lfm2_mlx", R"(, "hidden_size": 256)"), AllOf(HasSubstr("embed_tokens"), HasSubstr("1 bits")));
  EXPECT_THAT(error_with("glm_moe_dsa_fp8", R"(, "quantization_config": {"quant_method": "fp8"})"),
              HasSubstr("weight_scale_inv has shape"));
}

TEST(Tensors, ResidentPagesAreDroppedAsTheyAreReadButNotOnceForEachExpert) {
  struct Counting final : TensorSource {
    std::vector<std::string> names() const override { return {}; }
    bool contains(const std::string& /*name*/) const override { return false; }
    FileTensor get(const std::string& /*name*/, const StoredTensor& expected) const override { return {expected, ""}; }
    void drop_resident() const override { ++drops; }
    mutable int drops = 0;
  };
  const auto drops_with = [](int experts) {
    const Counting source;
    const std::string keys = fmt::format(R"(, "num_experts": {0}, "num_local_experts": {0}, "num_hidden_layers": 8,
                                              "moe_intermediate_size": 32768)",
                                         experts);
    unused(config_with(fixture("models/qwen3_moe/config.json"), keys), source);
    return source.drops;
  };
  // Each matrix has 4 MiB, and there are 768 or 6,144.
  EXPECT_GT(drops_with(32), 100);
  EXPECT_LT(drops_with(256), 2 * drops_with(32));
}

}  // namespace
}  // namespace quire::testing
