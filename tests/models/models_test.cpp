#include <algorithm>
#include <fstream>
#include <set>

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "base/files.h"
#include "models/model.h"
#include "models/safetensors_source.h"
#include "support/support.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

Config small_llama(const std::string& more) {
  return Config::parse(R"({"model_type": "llama", "vocab_size": 320, "hidden_size": 64, "intermediate_size": 96,
                           "num_hidden_layers": 2, "num_attention_heads": 4)" +
                           more + "}",
                       "config.json");
}

class Samples : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!samples()) GTEST_SKIP() << "QUIRE_SAMPLES does not name the folder of published configs";
  }

  static Model describe(const std::string& name) {
    return describe_model(Config::read(*samples() / "configs" / (name + ".json")));
  }
};

TEST_F(Samples, PublishedConfigsAreUnderstood) {
  struct Expected {
    const char* name;
    int context, layers, kv_heads, head_dim, window, window_layers;
  };
  for (const Expected& expected : {Expected{"meta-llama--Llama-3.2-1B-Instruct", 131072, 16, 8, 64, kUnlimited, 16},
                                   {"meta-llama--Meta-Llama-3.1-8B", 131072, 32, 8, 128, kUnlimited, 32},
                                   {"mistralai--Mistral-Nemo-Instruct-2407", 131072, 40, 8, 128, kUnlimited, 40},
                                   {"Qwen--Qwen2.5-7B-Instruct", 32768, 28, 4, 128, kUnlimited, 28},
                                   {"Qwen--Qwen3-0.6B", 40960, 28, 8, 128, kUnlimited, 28},
                                   {"google--gemma-3-1b-it", 32768, 26, 1, 256, 512, 22},
                                   {"google--gemma-3-27b-it", 131072, 62, 16, 128, 1024, 52},
                                   {"openai--gpt-oss-20b", 131072, 24, 8, 64, 128, 12},
                                   {"openai--gpt-oss-120b", 131072, 36, 8, 64, 128, 18}}) {
    const Model model = describe(expected.name);
    const LayerState& first = model.layers.front();
    EXPECT_EQ(std::tuple(model.context, std::ssize(model.layers), first.kv_heads, first.head_dim, first.window,
                         std::ranges::count(model.layers, first.window, &LayerState::window)),
              std::tuple(expected.context, expected.layers, expected.kv_heads, expected.head_dim, expected.window,
                         expected.window_layers))
        << expected.name;
  }
}

TEST_F(Samples, TheTinyGptOssHasThePublishedTensorNames) {
  std::set<std::string> published;
  std::ifstream list(*samples() / "tensors/openai--gpt-oss-20b.txt");
  for (std::string name; list >> name;) published.insert(name);
  std::set<std::string> tiny;
  const WeightFiles files(fixture("models/gpt_oss_mxfp4"));
  for (const auto& tensor : files.tensors()) {
    std::string name = tensor.first;
    std::ranges::replace_if(name, [](char letter) { return std::isdigit(letter) != 0; }, 'N');
    tiny.insert(name);
  }
  EXPECT_EQ(tiny, published);
}

TEST(Configs, BadValuesAreRefusedByKey) {
  for (const auto& bad :
       {std::pair{R"(, "num_key_value_heads": 3)", "num_key_value_heads"},
        {R"(, "head_dim": 1024)", "head_dim"},
        {R"(, "hidden_size": -1)", "hidden_size"},
        {R"(, "num_attention_heads": 0)", "num_attention_heads"},
        {R"(, "hidden_act": "relu")", "relu"},
        {R"(, "rope_scaling": {"rope_type": "longrope"})", "longrope"},
        {R"(, "rope_parameters": {"type": "linear"})", "factor"},
        {R"(, "quantization_config": {"quant_method": "awq"})", "awq"},
        {R"(, "model_type": "mistral", "num_key_value_heads": 2, "layer_types": ["x", "x"])", "layer_types"}}) {
    EXPECT_THAT(error_of([&] { describe_model(small_llama(bad.first)); }),
                AllOf(HasSubstr("config.json"), HasSubstr(bad.second)));
  }
}

TEST(Configs, BothSpellingsOfARopeGiveTheSameFrequencies) {
  const Config old = small_llama(R"(, "rope_scaling": {"type": "yarn", "factor": 4})");
  const Config current = small_llama(R"(, "rope_parameters": {"rope_type": "yarn", "factor": 4, "rope_theta": 500})");
  const Rope rope = Rope::read(old.section("rope_scaling"), {500, 16, 64});
  EXPECT_EQ(rope, Rope::read(current.section("rope_parameters"), {10000, 16, 64}));
  EXPECT_NE(rope, Rope::read({}, {500, 16, 64}));
}

TEST(Weights, AWrongShapeOrAMissingTensorIsNamed) {
  const auto error_with = [](const std::string& change) {
    std::string text = read_text_file(fixture("models/llama/config.json"), 1 << 20);
    text.insert(text.rfind('}'), change);
    return error_of([&] {
      load_model(describe_model(Config::parse(text, "config.json")),
                 SafetensorsSource(WeightFiles(fixture("models/llama"))), *make_cpu_backend(1), {});
    });
  };
  EXPECT_EQ(error_with(""), "no error");
  EXPECT_THAT(
      error_with(R"(, "intermediate_size": 77)"),
      AllOf(HasSubstr("model.safetensors"), HasSubstr("model.layers.0.mlp.gate_proj.weight"), HasSubstr("[77, 64]")));
  EXPECT_THAT(error_with(R"(, "tie_word_embeddings": false)"), HasSubstr("lm_head.weight is missing"));
}

}  // namespace
}  // namespace quire::testing
