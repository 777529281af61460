// FP8 with a scale for each block, row or tensor, as DeepSeek, Mistral, Meta's FBGEMM and vLLM's tools write it.

#include "models/quantization/methods.h"

namespace quire::quant {

void describe_fp8(const Config& section, Quantization& quantization) {
  require_name(section, {"fmt"}, {"e4m3", "float8_e4m3fn"});
  quantization.method = Method::fp8;
  if (section.find<std::vector<int>>("weight_block_size")) {
    quantization.usual = read_block_form(section, "weight_block_size");
  } else {
    const bool by_row = read_name(section, {"quant_method"}) == "fbgemm_fp8";
    quantization.usual = {WeightFormat::fp8, by_row ? 1 : Form::kAll, Form::kAll};
  }
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    quantization.modules_in(quantization.plain).add_list(section, key);
  }
  leave_plain(quantization, {"lm_head"});
  // Activations are never rounded to FP8.
  section.ignore({"activation_scheme", "activation_scale_ub", "kv_cache_scheme", "dequantize", "weight_per_tensor",
                  "act_per_tensor"});
}

StoredRows read_fp8(const StoredMatrix& matrix) {
  // Despite its name, `weight_scale_inv` multiplies like the others. The last is GGUF's.
  std::string name = matrix.weight + (matrix.quantization.method == Method::fp8 ? "_scale_inv" : "_scale");
  for (const std::string& known : {matrix.weight + "_scale_inv", matrix.weight + "_scale", matrix.module + ".scale"}) {
    if (!matrix.tensors.has(known)) continue;
    name = known;
    break;
  }
  return {.format = WeightFormat::fp8, .grid = matrix.read_grid(name, WeightFormat::f32)};
}

}  // namespace quire::quant
