#include <algorithm>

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

TEST_F(Samples, HybridAndLatentModelsKeepWhatTheirPapersSay) {
  const auto kept = [](const std::string& name) {
    const Model model = describe(name);
    std::size_t state_bytes = 0;
    for (const RecurrentState& state : model.recurrent) state_bytes += state.pieces * state.piece_bytes;
    int token_values = 0;
    for (const LayerState& layer : model.layers) {
      token_values += layer.kv_heads == 0 ? layer.head_dim + layer.key_only_dim : 2 * layer.kv_heads * layer.head_dim;
    }
    return std::pair(token_values, static_cast<int>(state_bytes / sizeof(float)));
  };
  EXPECT_EQ(kept("Qwen--Qwen3.5-35B-A3B"), std::pair(10 * 2 * 2 * 256, 30 * (32 * 128 * 128 + 3 * 8192)));
  EXPECT_EQ(kept("LiquidAI--LFM2-1.2B"), std::pair(6 * 2 * 8 * 64, 10 * 2 * 2048));
  EXPECT_EQ(kept("zai-org--GLM-5"), std::pair(78 * (512 + 64 + 128), 0));
}

std::vector<std::string> unapplied_in(const Config& config) {
  std::vector<std::string> names;
  for (const UnreadKeys& file : describe_model(config).unapplied) {
    for (const UnreadKeys::Key& key : file.keys) names.push_back(key.name);
  }
  return names;
}

TEST_F(Samples, PublishedConfigsHaveNoKeyToWarnOf) {
  std::vector<std::filesystem::path> files;
  for (const auto& folder : std::filesystem::directory_iterator(*samples() / "more-configs"))
    files.push_back(folder.path() / "config.json");
  for (const auto& file : std::filesystem::directory_iterator(*samples() / "configs")) files.push_back(file.path());
  for (const auto& file : files) EXPECT_THAT(unapplied_in(Config::read(file)), ::testing::IsEmpty()) << file;
}

TEST(Configs, AKeyThatCouldChangeAReplyIsNamed) {
  for (const auto& [more, name] :
       {std::pair{R"(, "logits_scaling": 8)", "logits_scaling"},
        {R"(, "sliding_window": 16)", "sliding_window"},
        {R"(, "is_causal": false)", "is_causal"},
        {R"(, "top_p": 0.5)", "top_p"},
        {R"(, "forced_bos_token_id": 0)", "forced_bos_token_id"},
        {R"(, "layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
        {R"(, "llama_4_scaling": {"beta": 0.1})", "llama_4_scaling"},
        {R"(, "rope_scaling": {"factor": 4})", "rope_scaling.factor"},
        {R"(, "rope_scaling": {"type": "dynamic", "factor": 2, "alpha": 1000})", "rope_scaling.alpha"},
        {R"(, "rope_scaling": {}, "rope_parameters": {"rope_theta": 5})", "rope_parameters"},
        {R"(, "model_type": "gemma4_text", "rope_scaling": {"type": "linear", "factor": 2})", "rope_scaling"},
        {R"(, "model_type": "gemma3_text", "attn_logit_softcapping": 50)", "attn_logit_softcapping"},
        {R"(, "model_type": "gpt_oss", "num_key_value_heads": 2, "swiglu_alpha": 1)", "swiglu_alpha"},
        {R"(, "model_type": "glm_moe_dsa", "rope_interleave": false)", "rope_interleave"},
        {R"(, "quantization_config": {"quant_method": "fp8", "novel": 1})", "quantization_config.novel"}}) {
    EXPECT_THAT(unapplied_in(small_llama(more)), ::testing::ElementsAre(name));
  }
}

TEST(Configs, KeysThatAreOffHarmlessOrRepeatedAreNot) {
  EXPECT_THAT(unapplied_in(small_llama(R"(, "novel": false, "other": null, "top_p": 1.0, "attention_dropout": 0.1,
      "layer_types": ["full_attention", "full_attention"], "rope_scaling": {"type": "linear", "factor": 2},
      "rope_parameters": {"type": "linear", "factor": 2.0})")),
              ::testing::IsEmpty());
}

TEST(Configs, NemotronNano2MayRepeatItsSizesUnderMegatronsNames) {
  EXPECT_THAT(unapplied_in(small_llama(R"(, "model_type": "nemotron_h", "hybrid_override_pattern": "M*",
      "num_key_value_heads": 2, "num_query_groups": 2, "mamba_num_groups": 8, "mamba_state_dim": 128)")),
              ::testing::IsEmpty());
}

TEST(Configs, AnotherArchitectureIsRefusedByName) {
  EXPECT_THAT(error_of([] { describe_model(small_llama(R"(, "model_type": "mamba2")")); }),
              AllOf(HasSubstr("mamba2"), HasSubstr("lfm2_moe, llama")));
}

TEST(Configs, BadValuesAreRefusedByKey) {
  for (const auto& bad :
       {std::pair{R"(, "num_key_value_heads": 3)", "num_key_value_heads"},
        {R"(, "head_dim": 1024)", "head_dim"},
        {R"(, "hidden_size": -1)", "hidden_size"},
        {R"(, "num_attention_heads": 0)", "num_attention_heads"},
        {R"(, "hidden_act": "relu")", "relu"},
        {R"(, "rope_scaling": {"rope_type": "ntk"})", "ntk"},
        {R"(, "rope_scaling": {"type": "longrope", "short_factor": [1, 2], "long_factor": [1, 2]})", "8 numbers"},
        {R"(, "model_type": "nemotron_h", "hybrid_override_pattern": "MX")", "hybrid_override_pattern"},
        {R"(, "model_type": "smollm3", "no_rope_layers": [1])", "no_rope_layers"},
        {R"(, "model_type": "granite", "residual_multiplier": 0)", "residual_multiplier"},
        {R"(, "model_type": "granitemoehybrid", "layer_types": ["mamba", "conv"])", "layer_types"},
        {R"(, "rope_parameters": {"type": "linear"})", "factor"},
        {R"(, "quantization_config": {"quant_method": "hqq"})", "hqq"},
        {R"(, "quantization": {"bits": 4, "group_size": 48})", "group_size"},
        {R"(, "quantization": {"bits": 4, "model.layers.0.mlp.up_proj": {"bits": 7}})", "up_proj.bits"},
        {R"(, "quantization": {"bits": 4, "mode": "nf4"})", "nf4"},
        {R"(, "model_type": "lfm2", "num_key_value_heads": 2, "conv_L_cache": 1)", "conv_L_cache"},
        {R"(, "model_type": "qwen3_5_text", "linear_num_key_heads": 5)", "linear_num_key_heads"},
        {R"(, "model_type": "glm_moe_dsa", "indexer_types": ["shared", "full"])", "indexer_types"},
        {R"(, "model_type": "glm4_moe_lite", "n_group": 7)", "n_group"},
        {R"(, "model_type": "gemma4_text", "num_kv_shared_layers": 1)", "num_kv_shared_layers"},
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
    ThreadPool threads(1);
    return error_of([&] {
      load_model(describe_model(Config::parse(text, "config.json")),
                 SafetensorsSource(WeightFiles(fixture("models/llama"))), *make_cpu_backend(threads), {});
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
