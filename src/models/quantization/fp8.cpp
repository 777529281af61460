// FP8 with a scale for each block, row or tensor, as DeepSeek, Mistral, Meta's FBGEMM and vLLM's tools write it.

#include <fmt/format.h>

#include "models/quantization/methods.h"

namespace quire::quant {

void describe_fp8(const Config& section, Quantization& quantization) {
  require_name(section, {"fmt"}, {"e4m3", "float8_e4m3fn"});
  // GPTQModel uses the same names for scales that divide.
  if (const std::string meaning = read_name(section, {"weight_scale_semantics"}); !meaning.empty()) {
    refuse(section, "weight_scale_semantics", fmt::format("'{}'", meaning), "FP8 whose scales multiply");
  }
  quantization.method = Method::fp8;
  if (section.find<std::vector<int>>("weight_block_size")) {
    quantization.usual = read_block_form(section, "weight_block_size");
  } else if (read_name(section, {"quant_method"}) == "fbgemm_fp8") {
    quantization.usual = {WeightFormat::fp8, 1, Form::kAll};
  } else {
    // `transformers` means one scale by a null, and blocks by no key. AutoFP8 knows no blocks.
    const int side =
        section.mentions("weight_block_size") || section.mentions("ignored_layers") ? Form::kAll : kUsualBlock;
    quantization.usual = {WeightFormat::fp8, side, side};
  }
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    quantization.modules_in(quantization.plain).add_list(section, key);
  }
  leave_plain(quantization, {"lm_head"});
  // Activations are never rounded to FP8.
  section.ignore({"activation_scheme", "activation_scale_ub", "kv_cache_scheme", "dequantize", "weight_per_tensor",
                  "act_per_tensor"});
}

StoredRows read_fp8(const StoredMatrix& matrix, const NamedTensor& codes) {
  const auto scaled_by = [&](const std::string& name) {
    return StoredRows{.format = WeightFormat::fp8, .grid = matrix.read_grid(name, WeightFormat::f32)};
  };
  // Despite its name, `weight_scale_inv` multiplies like the others. The last is GGUF's.
  for (const std::string& name : {matrix.weight + "_scale_inv", matrix.weight + "_scale", matrix.module + ".scale"}) {
    if (matrix.tensors.has(name)) return scaled_by(name);
  }
  if (!codes.file.ends_with(".gguf")) {
    return scaled_by(matrix.weight + (matrix.quantization.method == Method::fp8 ? "_scale_inv" : "_scale"));
  }
  // llama.cpp's converter leaves out a scale of 1.
  static constexpr float kOne = 1;
  return {.format = WeightFormat::fp8,
          .grid = {.scales = reinterpret_cast<const std::byte*>(&kOne),
                   .tile_rows = matrix.rows,
                   .tile_columns = round_up(matrix.columns, 32)}};
}

}  // namespace quire::quant
