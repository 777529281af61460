// compressed-tensors, which llm-compressor writes: groups of modules, each with its own kind of weights.

#include <fmt/format.h>

#include "models/quantization/methods.h"
#include "spec/weight_codes.h"

namespace quire::quant {
namespace {

void require_compression_format(const Config& section) {
  require_name(section, {"format"},
               {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
}

/// The tile that shares a scale, in a form whose format is still to be set.
Form read_strategy(const Config& weights) {
  require_name(weights, {"strategy"}, {"tensor", "channel", "group", "block"});
  const std::string strategy = read_name(weights, {"strategy"});
  if (strategy == "block") return read_block_form(weights, "block_structure");
  const bool by_tensor = strategy == "tensor" || (strategy.empty() && !weights.find<int>("group_size"));
  if (by_tensor || strategy == "channel") return {.tile_rows = by_tensor ? Form::kAll : 1, .tile_columns = Form::kAll};
  return {.tile_columns = read_group_size(weights, "group_size", Form::kAll)};
}

Form read_float_form(const Config& weights, bool packs_fp4) {
  if (!weights.get("symmetric", true)) refuse(weights, "symmetric", "false", "floats without zero points");
  const int bits = weights.get("num_bits", 8);
  if (bits == 8) {
    Form form = read_strategy(weights);
    form.format = WeightFormat::fp8;
    return form;
  }
  if (bits != 4) refuse(weights, "num_bits", fmt::to_string(bits), "floats of 4 or 8 bits");
  const int group = weights.get("group_size", 16);
  if (group != 16 && group != 32) {
    refuse(weights, "group_size", fmt::to_string(group), "NVFP4's groups of 16, and MXFP4's of 32");
  }
  return {group == 16 ? WeightFormat::nvfp4 : WeightFormat::mxfp4, 1, group, packs_fp4};
}

Form read_group_form(const Config& section, const Config& group, const Config& weights, Method method) {
  const Config& with_format = group.find<std::string>("format") ? group : section;
  require_compression_format(with_format);
  require_name(weights, {"type"}, {"int", "float"});
  if (read_name(weights, {"type"}) == "float") return read_float_form(weights, method == Method::compressed_tensors);

  const std::string format = read_name(with_format, {"format"});
  const bool packed =
      format == "pack-quantized" || (format == "mixed-precision" && !group.is_section("input_activations"));
  const bool symmetric = weights.get("symmetric", true);
  Form form = read_strategy(weights);
  form.format = read_integer_form(weights, "num_bits", 8, symmetric, form.tile_columns).format;
  if (!packed) form.format = symmetric ? WeightFormat::int8 : WeightFormat::uint8;  // Narrower codes take a byte too.
  form.packed = packed;
  return form;
}

/// Older files keep a byte for each zero point, even where the codes are packed.
NamedTensor read_zero_points(const StoredMatrix& matrix, int bits, StoredRows& rows) {
  StoredMatrix::Shape shape = matrix.shape_of(rows.grid);
  NamedTensor zeros = matrix.get(matrix.weight + "_zero_point", "I8", shape);
  const bool packed = zeros.type == "I32";
  if (packed) shape.front() = words_for(shape.front(), bits);
  if (!packed) zeros.check_type("I8");
  rows.grid.offsets = matrix.share(zeros, shape);
  rows.grid.zeros = packed ? ZeroLayout::packed_columns : ZeroLayout::signed_bytes;
  return zeros;
}

}  // namespace

void describe_groups(const Config& section, Quantization& quantization) {
  const std::optional<Config> groups = section.section("config_groups");
  if (!groups) return;
  for (const std::string& name : groups->keys()) {
    const std::optional<Config> group = groups->section(name);
    const std::optional<Config> weights = group ? group->section("weights") : std::nullopt;
    if (!group || !weights) continue;
    const Form form = read_group_form(section, *group, *weights, quantization.method);
    for (const std::string& target : group->get<std::vector<std::string>>("targets", {"Linear"})) {
      if (target == "Linear") {
        quantization.usual = form;
      } else {
        quantization.modules_in(form).add(target == "Embedding" ? "embed_tokens" : target, *group, "targets");
      }
    }
  }
  // The rest is about activations and calibration. `weight_g_idx` shows `actorder` as far as it matters.
  section.ignore({"config_groups"});
}

void describe_compressed_tensors(const Config& section, Quantization& quantization) {
  if (const std::optional<Config> sparsity = section.section("sparsity_config")) {
    require_name(*sparsity, {"format"}, {"dense"});
  }
  if (const std::optional<Config> transforms = section.section("transform_config")) {
    if (!transforms->keys().empty()) refuse(section, "transform_config", "set", "weights without transforms");
  }
  quantization.method = Method::compressed_tensors;
  quantization.modules_in(quantization.plain).add_list(section, "ignore");
  describe_groups(section, quantization);
  leave_plain(quantization, {});
  section.ignore(
      {"format", "sparsity_config", "kv_cache_scheme", "quantization_status", "global_compression_ratio", "version"});
  section.ignore({"provider"});  // AutoRound's mark.
}

StoredRows read_compressed_integers(const StoredMatrix& matrix, const NamedTensor& codes) {
  const bool packed = codes.type == "I32";
  const int bits = packed ? read_integer_bits(matrix, codes, codes.elements() / matrix.count / matrix.rows) : 8;
  const std::int64_t words = words_for(matrix.columns, bits);
  if (packed && words * 32 % bits != 0) {
    codes.reject(fmt::format("has 3-bit rows that end within a word, which is not supported; {}", kOtherModels));
  }
  StoredRows rows{.data = matrix.share(codes, {matrix.rows, packed ? words : matrix.columns}),
                  .grid = matrix.read_grid(matrix.weight + "_scale", matrix.quantization.plain.format),
                  .row_stride = static_cast<std::size_t>(packed ? words * 32 / bits : matrix.columns),
                  .count = matrix.rows,
                  .layout = packed ? CodeLayout::rows : CodeLayout::signed_bytes};

  const bool asymmetric = matrix.form.format == WeightFormat::uint4 || matrix.form.format == WeightFormat::uint8;
  if (asymmetric || matrix.tensors.has(matrix.weight + "_zero_point")) {
    const NamedTensor zeros = read_zero_points(matrix, bits, rows);
    choose_integer_format(matrix, bits, &zeros, rows);
  } else {
    choose_integer_format(matrix, bits, nullptr, rows);
  }
  read_column_order(matrix, matrix.weight + "_g_idx", rows);
  return rows;
}

}  // namespace quire::quant
