// What a config says about quantisation, and the weights that each method's tensors give.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include "base/files.h"
#include "models/harmless_keys.h"
#include "models/safetensors_source.h"
#include "models/weights.h"
#include "spec/dequantize.h"
#include "spec/stored_ranges.h"
#include "spec/weight_codes.h"
#include "support/support.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

Config config_quantized_as(const std::string& section) {
  return Config::parse(R"({"quantization_config": )" + section + "}", "config.json");
}

/// The modules of tools/make_quantized_matrices.py.
class QuantizedMatrices : public ::testing::Test {
 protected:
  const Json& case_named(const std::string& name) const {
    return *std::find_if(cases_.begin(), cases_.end(), [&](const Json& one) { return one["name"] == name; });
  }

  static Quantization quantization_of(const Json& one) {
    return Quantization::read(config_quantized_as(one["config"].dump()));
  }

  static std::vector<Projection> read(Weights& weights, const Json& one) {
    const Weights::Stack stack{one["count"], one["shape"][0], one["shape"][1]};
    return one["transposed"] ? weights.stacked_transposed(one["name"], stack) : weights.stacked(one["name"], stack);
  }

  static WeightFormat format_in(const TensorSource& source, const Json& one) {
    const Quantization quantization = quantization_of(one);
    Weights weights(source, quantization);
    return read(weights, one).front().rows.format;
  }

  /// The error if the tensor with this ending is changed, or with no `change` is left out.
  std::string error_with(const std::string& name, const std::string& ending,
                         const std::function<void(StoredTensor&)>& change = {}) const {
    TensorsByName tensors = files_.tensors();
    if (change) change(tensors.at(name + ending).tensor);
    if (!change) tensors.erase(name + ending);
    const WeightFiles changed(std::move(tensors));
    return error_of([&] { format_in(SafetensorsSource(changed), case_named(name)); });
  }

  const WeightFiles files_{fixture("quantized/matrices")};
  const Json cases_ = read_json_file(fixture("quantized/matrices/cases.json"));
};

/// Adds the weights to a checksum, in their stored order. Each row is reached as a slice, as those of fused matrices
/// are.
uLong add_to_checksum(uLong checksum, const StoredRows& rows, int columns) {
  std::vector<float> ordered(columns);
  std::vector<float> stored(columns);
  for (int row = 0; row < rows.count; ++row) {
    dequantize_row(rows.take(row % 3, rows.count / 3 + 1, 3), row / 3, columns, ordered.data());
    for (int at = 0; at < columns; ++at) {
      stored[rows.order.empty() ? at : rows.order[at]] = ordered[at] == 0 ? 0 : ordered[at];
    }
    checksum = crc32(checksum, reinterpret_cast<const Bytef*>(stored.data()), columns * sizeof(float));
  }
  return checksum;
}

TEST_F(QuantizedMatrices, HaveTheWeightsThatTheirOwnPackagesReadAndLeaveNoTensorUnused) {
  ASSERT_GT(cases_.size(), 50);
  const SafetensorsSource source(files_);
  for (const Json& one : cases_) {
    const std::string name = one["name"];
    const Quantization quantization = quantization_of(one);
    Weights weights(source, quantization);
    uLong checksum = 0;
    for (const Projection& matrix : read(weights, one)) {
      EXPECT_EQ(name_of(matrix.rows.format), one["format"].get<std::string>()) << name;
      checksum = add_to_checksum(checksum, matrix.rows, one["shape"][1]);
    }
    EXPECT_EQ(checksum, one["crc32"].get<uLong>()) << name;
    EXPECT_THAT(weights.unused(), Not(::testing::Contains(::testing::StartsWith(name + ".")))) << name;
  }
}

TEST_F(QuantizedMatrices, TouchNoByteOutsideTheirRanges) {
  const SafetensorsSource source(files_);
  for (const Json& one : cases_) {
    const Quantization quantization = quantization_of(one);
    Weights weights(source, quantization);
    const int columns = one["shape"][1];
    const StoredRows all = read(weights, one).back().rows;
    for (const StoredRows& rows : {all, all.take(all.count - 1, 1), all.take(all.count / 3, all.count / 4, 2)}) {
      // Each tensor is replaced by one that has the range, with noise before and behind it.
      StoredRows moved = rows;
      std::array<std::vector<std::byte>, 3> copies;
      for (int at = 0; const StoredRange range : ranges_of(rows, columns)) {
        const std::byte*& tensor = *tensors_of(moved)[at];
        std::vector<std::byte>& copy = copies[at++];
        copy.assign(range.end + (1 << 16), std::byte{0x5A});
        std::copy_n(tensor + range.begin, range.size(), copy.data() + range.begin);
        tensor = copy.data();
      }
      std::vector<float> expected(columns);
      std::vector<float> values(columns);
      for (int row = 0; row < rows.count; ++row) {
        dequantize_row(rows, row, columns, expected.data());
        dequantize_row(moved, row, columns, values.data());
        ASSERT_TRUE(std::ranges::equal(std::as_bytes(std::span(values)), std::as_bytes(std::span(expected))))
            << one["name"] << ", row " << row << " of " << rows.count;
      }
    }
  }
}

TEST_F(QuantizedMatrices, HaveTheFormatThatTheirConfigsOrHeadersAloneImply) {
  TensorsByName tensors = files_.tensors();
  for (auto& named : tensors) named.second.tensor.bytes = {};
  const WeightFiles headers(std::move(tensors));
  for (const Json& one : cases_) {
    const std::string name = one["name"];
    if (name == "gptq_wrongly_called_symmetric") continue;
    EXPECT_EQ(name_of(format_in(SafetensorsSource(headers), one)), one["format"].get<std::string>()) << name;
    if (name == "gptq_unlike_its_config") continue;
    EXPECT_EQ(name_of(format_in(AssumedTensors(), one)), one["format"].get<std::string>()) << name;
  }
}

TEST_F(QuantizedMatrices, AMissingOrWrongTensorIsNamed) {
  for (const auto& [name, ending] : {std::pair<std::string, std::string>{"awq_by_32", ".qzeros"},
                                     {"gptq_by_row", ".scales"},
                                     {"compressed_actorder", ".weight_zero_point"},
                                     {"compressed_nvfp4", ".weight_global_scale"},
                                     {"modelopt_nvfp4", ".weight_scale_2"},
                                     {"modelopt_fp8", ".weight_scale"}}) {
    EXPECT_THAT(error_with(name, ending), HasSubstr(name + ending + " is missing"));
    EXPECT_THAT(error_with(name, ending, [](StoredTensor& tensor) { tensor.shape.push_back(7); }),
                HasSubstr(name + ending + " has shape"));
    EXPECT_THAT(error_with(name, ending, [](StoredTensor& tensor) { tensor.type = "I16"; }),
                HasSubstr(name + ending + " has type I16"));
  }
}

TEST_F(QuantizedMatrices, Fp8WithoutAScaleIsUnscaledOnlyInAGguf) {
  FileTensor codes = files_.tensors().at("modelopt_fp8.weight");
  codes.file = "model.gguf";
  const WeightFiles files(TensorsByName{{"m.weight", codes}});
  const SafetensorsSource source(files);
  const Quantization none;
  Weights weights(source, none);
  std::vector<float> row(75);
  dequantize_row(weights.linear("m", 12, 75).rows, 11, 75, row.data());
  EXPECT_EQ(row.back(), from_e4m3(std::to_integer<std::uint8_t>(codes.tensor.bytes.back())));
}

TEST_F(QuantizedMatrices, GroupsOfUnequalSizeOrOutOfRangeAreRefused) {
  for (const int group : {0, 3, -2}) {
    const std::vector<int> groups(160, group);
    EXPECT_THAT(error_with("gptq_4_sym_False", ".g_idx",
                           [&](StoredTensor& tensor) { tensor.bytes = std::as_bytes(std::span(groups)); }),
                HasSubstr("g_idx does not put the columns in 3 groups of 64"));
  }
}

TEST_F(QuantizedMatrices, ABiasThatTheModelLacksIsReportedUnlessItIsZero) {
  TensorsByName tensors = files_.tensors();
  const std::vector<std::uint16_t> bias(32, 1);
  tensors.at("gptq_by_row.bias").tensor.bytes = std::as_bytes(std::span(bias));
  const WeightFiles changed(std::move(tensors));
  const SafetensorsSource source(changed);
  const Quantization quantization = quantization_of(case_named("gptq_by_row"));
  Weights weights(source, quantization);
  read(weights, case_named("gptq_by_row"));
  EXPECT_THAT(weights.unused(), ::testing::Contains("gptq_by_row.bias"));
}

std::string compressed(const std::string& weights, const std::string& more = R"("format": "pack-quantized")") {
  return fmt::format(R"({{"quant_method": "compressed-tensors", {},
                          "config_groups": {{"g": {{"targets": ["Linear"], "weights": {{{}}}}}}}}})",
                     more, weights);
}

TEST(QuantizationConfigs, WhatIsNotSupportedIsRefusedByNameWithAWayOut) {
  const std::vector<std::pair<std::string, std::string>> refusals{
      {R"({"quant_method": "bitsandbytes"})", "quant_method' is 'bitsandbytes'"},
      {R"({"load_in_4bit": true})", "'bitsandbytes'"},
      {R"({"quant_method": "exl2", "bits": 4.25})", "'exl2'"},
      {R"({"quant_method": "awq", "version": "GEMV"})", "version' is 'GEMV'"},
      {R"({"quant_method": "awq", "backend": "llm-awq"})", "'llm-awq'"},
      {R"({"quant_method": "awq", "bits": 8})", "bits' is 8"},
      {R"({"quant_method": "gptq", "bits": 5})", "bits' is 5"},
      {R"({"quant_method": "gptq", "group_size": 16})", "group_size' is 16"},
      {R"({"quant_method": "gptq", "checkpoint_format": "marlin"})", "'marlin'"},
      {R"({"quant_method": "gptq", "is_marlin_format": true})", "is_marlin_format"},
      {R"({"quant_method": "gptq", "pack_dtype": "int16"})", "'int16'"},
      {R"({"quant_method": "gptq", "dynamic": {"+:.*": {"group_size": 48}}})", "group_size' is 48"},
      {R"({"quant_method": "fp8", "fmt": "e5m2"})", "'e5m2'"},
      {R"({"quant_method": "fp8", "weight_scale_semantics": "inverse"})", "'inverse'"},
      {R"({"quant_method": "fp8", "weight_block_size": [16, 16]})", "[16, 16]"},
      {R"({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"})", "'W4A16_AWQ'"},
      {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "NVFP4_AWQ"}}})", "'NVFP4_AWQ'"},
      {R"({"bits": 7})", "bits' is 7"},
      {R"({"bits": 4, "mode": "nf4"})", "'nf4'"},
      {compressed(R"("num_bits": 6)"), "num_bits' is 6"},
      {compressed(R"("num_bits": 4, "group_size": 16)"), "group_size' is 16"},
      {compressed(R"("num_bits": 6, "type": "float")"), "num_bits' is 6"},
      {compressed(R"("type": "codebook")"), "'codebook'"},
      {compressed("", R"("format": "marlin-24")"), "'marlin-24'"},
      {compressed("", R"("format": "dense")"), "'dense'"},
      {compressed("", R"("sparsity_config": {"format": "sparse-24-bitmask"})"), "'sparse-24-bitmask'"},
      {compressed("", R"("transform_config": {"config_groups": {}})"), "transform_config"},
  };
  for (const auto& refusal : refusals) {
    EXPECT_THAT(error_of([&] { Quantization::read(config_quantized_as(refusal.first)); }),
                AllOf(HasSubstr("config.json"), HasSubstr(refusal.second), HasSubstr("--quantize q8_0")));
  }
  EXPECT_THAT(error_of([] { Quantization::read(config_quantized_as(compressed("", R"("ignore": ["re:("])"))); }),
              HasSubstr("'re:(', which is not a valid regex"));
}

/// The format of each module, which is in layer 1 unless it is the output matrix.
std::string formats_under(const std::string& section, const std::vector<std::string>& modules) {
  const Config config = config_quantized_as(section);
  const Quantization quantization = Quantization::read(config);
  EXPECT_THAT(unapplied_model_keys(config).keys, ::testing::IsEmpty()) << section;
  std::vector<std::string_view> names;
  names.reserve(modules.size());
  for (const std::string& module : modules) {
    names.push_back(
        name_of(quantization.form_of(module == "lm_head" ? module : "model.layers.1." + module, 256).format));
  }
  return fmt::to_string(fmt::join(names, " "));
}

TEST(QuantizationConfigs, EachWayToPickOutModulesIsFollowed) {
  const std::vector<std::string> modules{"self_attn.q_proj", "mlp.gate", "mlp.gate_proj", "mlp.experts.3.up_proj",
                                         "lm_head"};
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"quant_method": "awq", "modules_to_not_convert": ["self_attn"]})", "bf16 bf16 uint4 uint4 bf16"},
      {R"({"quant_method": "awq", "modules_to_not_convert": ["model.layers.1."]})", "bf16 bf16 bf16 bf16 bf16"},
      {R"({"quant_method": "awq", "modules_to_not_convert": ["model.layers.11"]})", "uint4 bf16 uint4 uint4 bf16"},
      {R"({"quant_method": "gptq", "lm_head": true, "damp_percent": 0.1, "meta": {"uri": "x"},
           "dynamic": {"-:.*attn": {}, "+:.*experts": {"bits": 8, "sym": false}}})",
       "bf16 bf16 int4 uint8 int4"},
      {R"({"quant_method": "gptq", "dynamic": {"lm_head": {}, "+:.*(gate|attn).*": {"bits": 8}, "-:.*attn.*": {}}})",
       "bf16 bf16 int8 int4 bf16"},
      {R"({"quant_method": "gptq", "provider": "auto-round", "autoround_version": "0.5.1", "data_type": "int",
           "iters": 1000, "lr": 0.001, "nsamples": 512, "act_bits": 16, "scale_dtype": "torch.float16"})",
       "int4 bf16 int4 int4 bf16"},
      {R"({"quant_method": "awq", "method": "awq", "format": "gemm", "zero_point": true, "sym": true,
           "damp_percent": 0.1, "true_sequential": true, "batch_size": 1})",
       "uint4 bf16 uint4 uint4 bf16"},
      {R"({"bits": 4, "group_size": 64, "model.layers.1.mlp.gate": false, "lm_head": true,
           "model.layers.1.self_attn.q_proj": {"bits": 6, "group_size": 64}})",
       "mlx6 bf16 mlx4 mlx4 mlx4"},
      {R"({"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["model.layers.*.mlp.gate_proj"]})",
       "fp8 bf16 bf16 fp8 bf16"},
      {R"({"quant_algo": "NVFP4", "producer": {"name": "modelopt"}, "ignore": ["model.layers.1.self_attn*"]})",
       "bf16 bf16 nvfp4 nvfp4 nvfp4"},
      {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"lm_head": {"quant_algo": "FP8"},
           "model.language_model.layers.1.mlp.experts": {"quant_algo": "W4A16_NVFP4", "group_size": 16}}})",
       "bf16 bf16 bf16 nvfp4 fp8"},
      {R"({"quant_method": "compressed-tensors", "format": "pack-quantized", "ignore": ["lm_head", "re:.*experts"],
           "quantization_status": "compressed", "sparsity_config": {}, "transform_config": {}, "config_groups": {
             "a": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 128, "observer": "minmax"}},
             "b": {"targets": ["re:model.language_model.*attn", "re:.*up_proj"], "format": "float-quantized",
                   "weights": {"type": "float"}}}})",
       "fp8 bf16 int4 bf16 bf16"},
      {R"({"quant_method": "modelopt", "quant_algo": null, "kv_cache_quant_algo": "FP8"})", "bf16 bf16 bf16 bf16 bf16"},
  };
  for (const auto& [section, formats] : cases) EXPECT_EQ(formats_under(section, modules), formats) << section;
}

}  // namespace
}  // namespace quire::testing
