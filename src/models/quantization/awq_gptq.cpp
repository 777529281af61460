// AWQ and GPTQ: `qweight`, `qzeros` and `scales`, all transposed, and GPTQ's `g_idx`.

#include <algorithm>

#include <fmt/format.h>

#include "models/quantization/methods.h"
#include "spec/weight_codes.h"

namespace quire::quant {
namespace {

/// These tools quantise only the decoder's layers.
void leave_all_but_layers(const Config& section, Quantization& quantization) {
  if (!section.get("lm_head", false)) quantization.modules_in(quantization.plain).add_name("lm_head");
  quantization.modules_in(quantization.plain).add_list(section, "modules_to_not_convert");
  leave_plain(quantization, {"shared_expert_gate", "visual", "vision_tower", "vision_model", "multi_modal_projector"});
}

/// What GPTQModel, which writes both methods, may add. Its `dynamic` maps a regex to other settings, or with `-:` to
/// none. A module that is left alone stays so, whatever else matches it.
void read_gptqmodel_settings(const Config& section, Quantization& quantization, bool symmetric) {
  require_name(section, {"pack_dtype"}, {"int32"});
  if (section.is_string("rotation")) require_name(section, {"rotation"}, {"none"});
  section.ignore({"meta"});
  const std::optional<Config> dynamic = section.section("dynamic");
  if (!dynamic) return;
  const Form usual = quantization.usual;
  for (const auto& [key, own] : dynamic->sections()) {
    const Form form = key.starts_with("-:")
                          ? quantization.plain
                          : read_integer_form(own, "bits", coding_of(usual.format).bits, own.get("sym", symmetric),
                                              read_group_size(own, "group_size", usual.tile_columns));
    if (quantization.method == Method::awq && !is_float(form.format) && coding_of(form.format).bits != 4) {
      refuse(own, "bits", fmt::to_string(coding_of(form.format).bits), "AWQ of 4 bits");
    }
    const bool is_signed = key.starts_with("-:") || key.starts_with("+:");
    quantization.modules_in(form).add("re:" + key.substr(is_signed ? 2 : 0), section, "dynamic");
  }
  section.ignore({"dynamic"});
}

/// GPTQModel, AutoRound and `transformers` each write the same keys for both methods.
void ignore_tool_settings(const Config& section) {
  // How it was calibrated, which `g_idx` shows as far as it matters.
  section.ignore({"desc_act", "act_group_aware", "hyb_act", "static_groups", "true_sequential", "mse"});
  section.ignore({"damp_percent", "damp_auto_increment", "dataset", "tokenizer", "batch_size", "pad_token_id"});
  section.ignore({"model_seqlen", "cache_block_outputs", "block_name_to_quantize", "modules_in_block_to_quantize"});
  section.ignore({"module_name_preceding_first_block", "model_name_or_path", "model_file_base_name", "method"});
  // How AutoRound tuned it, and how it would round activations.
  section.ignore({"provider", "data_type", "iters", "lr", "minmax_lr", "nsamples", "seqlen", "amp", "train_bs"});
  section.ignore({"enable_minmax_tuning", "enable_norm_bias_tuning", "enable_quanted_input", "use_quant_input"});
  section.ignore({"gradient_accumulate_steps", "low_gpu_mem_usage", "quant_block_list", "to_quant_block_names"});
  section.ignore({"act_bits", "act_data_type", "act_dynamic", "act_group_size", "act_sym"});
  // Which kernels to run.
  section.ignore({"backend", "use_exllama", "disable_exllama", "exllama_config", "use_cuda_fp16", "max_input_length"});
  section.ignore({"do_fuse", "fuse_max_seq_len", "modules_to_fuse"});
}

/// The first version stores each zero point less 1. GPTQModel takes the ones from a whole word at once, so that a zero
/// point of 0 borrows from the next.
ZeroLayout gptq_zeros(const Config& section) {
  if (read_name(section, {"checkpoint_format", "format"}) == "gptq_v2") return ZeroLayout::gptq;
  const std::optional<Config> meta = section.is_section("meta") ? section.section("meta") : std::nullopt;
  const auto tools = meta ? meta->get<std::vector<std::string>>("quantizer", {}) : std::vector<std::string>();
  const bool by_words =
      std::ranges::any_of(tools, [](const std::string& tool) { return tool.starts_with("gptqmodel"); });
  return by_words ? ZeroLayout::gptq_less_ones : ZeroLayout::gptq_less_one;
}

}  // namespace

void describe_awq(const Config& section, Quantization& quantization) {
  // The last two are only other kernels for GEMM's files.
  require_name(section, {"version", "format", "checkpoint_format"}, {"gemm", "exllama", "ipex"});
  if (read_name(section, {"backend"}) == "llm-awq") refuse(section, "backend", "'llm-awq'", "AutoAWQ's GEMM");
  const char* bits_key = section.mentions("w_bit") ? "w_bit" : "bits";
  if (const int bits = section.get(bits_key, 4); bits != 4) {
    refuse(section, bits_key, fmt::to_string(bits), "AWQ of 4 bits");
  }
  const int group = read_group_size(section, section.mentions("q_group_size") ? "q_group_size" : "group_size", 128);
  const bool symmetric = !section.get("zero_point", !section.get("sym", false));
  quantization.method = Method::awq;
  quantization.zeros = ZeroLayout::awq;
  quantization.usual = read_integer_form(section, bits_key, 4, symmetric, group);
  leave_all_but_layers(section, quantization);
  read_gptqmodel_settings(section, quantization, symmetric);
  ignore_tool_settings(section);
}

void describe_gptq(const Config& section, Quantization& quantization) {
  require_name(section, {"checkpoint_format", "format"}, {"gptq", "gptq_v2"});
  if (section.get("is_marlin_format", false)) refuse(section, "is_marlin_format", "true", "GPTQ's own layout");
  const bool symmetric = section.get("sym", true);
  quantization.method = Method::gptq;
  quantization.zeros = gptq_zeros(section);
  quantization.usual = read_integer_form(section, "bits", 4, symmetric, read_group_size(section, "group_size", 128));
  leave_all_but_layers(section, quantization);
  read_gptqmodel_settings(section, quantization, symmetric);
  ignore_tool_settings(section);
}

StoredRows read_awq_or_gptq(const StoredMatrix& matrix, const NamedTensor& codes) {
  const bool awq = matrix.quantization.method == Method::awq;
  if (!awq && matrix.quantization.method != Method::gptq) {
    codes.reject_as_foreign("is AWQ's or GPTQ's, but no quantization_config or quantize_config.json says which");
  }
  codes.check_type("I32");
  const int bits = awq ? 4 : read_integer_bits(matrix, codes, codes.elements() / matrix.count / matrix.rows);
  StoredMatrix turned = matrix;
  turned.transposed = true;
  StoredRows rows{.data = awq ? matrix.share(codes, {matrix.columns, words_for(matrix.rows, bits)})
                              : matrix.share(codes, {words_for(matrix.columns, bits), matrix.rows}),
                  .grid = turned.read_grid(matrix.module + ".scales", WeightFormat::f16),
                  .row_stride = 1,
                  .column_stride = static_cast<std::size_t>(matrix.rows),
                  .count = matrix.rows,
                  .layout = awq ? CodeLayout::awq : CodeLayout::gptq};

  const StoredMatrix::Shape shape{turned.shape_of(rows.grid).front(), words_for(rows.grid.transposed_rows, bits)};
  const NamedTensor zeros = matrix.get(matrix.module + ".qzeros", "I32", shape);
  zeros.check_type("I32");
  rows.grid.offsets = matrix.share(zeros, shape);
  rows.grid.zeros = matrix.quantization.zeros;
  choose_integer_format(matrix, bits, &zeros, rows);
  read_column_order(matrix, matrix.module + ".g_idx", rows);
  return rows;
}

}  // namespace quire::quant
