// MLX: codes in `weight`, with `scales` and, for the affine types, `biases`.

#include <fmt/format.h>

#include "models/quantization/methods.h"
#include "spec/weight_codes.h"

namespace quire::quant {
namespace {

constexpr std::string_view kMlxTypes = "MLX's affine types of 2, 3, 4, 5, 6 or 8 bits, mxfp4, mxfp8 and nvfp4";

std::optional<WeightFormat> affine_format(std::int64_t bits) {
  using enum WeightFormat;
  for (const WeightFormat format : {affine2, affine3, affine4, affine5, affine6, affine8}) {
    if (coding_of(format).bits == bits) return format;
  }
  return std::nullopt;
}

/// The types whose scales are bytes.
std::optional<WeightFormat> microscaled_format(std::int64_t bits, int group) {
  if (bits == 4 && group == 16) return WeightFormat::nvfp4;
  if (bits == 4 && group == 32) return WeightFormat::mxfp4;
  if (bits == 8 && group == 32) return WeightFormat::fp8;
  return std::nullopt;
}

Form read_mlx_form(const Config& section) {
  if (section.get("global_scale", false)) refuse(section, "global_scale", "true", "MLX's nvfp4 without one");
  const auto mode = section.get<std::string>("mode", "affine");
  if (mode == "mxfp4") return {WeightFormat::mxfp4};
  if (mode == "mxfp8") return {WeightFormat::fp8};
  if (mode == "nvfp4") return {WeightFormat::nvfp4, 1, 16};
  if (mode != "affine") refuse(section, "mode", fmt::format("'{}'", mode), kMlxTypes);
  const int bits = section.get("bits", 4);
  const std::optional<WeightFormat> format = affine_format(bits);
  if (!format) refuse(section, "bits", fmt::to_string(bits), kMlxTypes);
  const int group = read_group_size(section, "group_size", 64);
  if (group == Form::kAll) section.reject("group_size", "must be a multiple of 32");
  return {*format, 1, group};
}

}  // namespace

void describe_mlx(const Config& section, Quantization& quantization) {
  quantization.method = Method::mlx;
  quantization.usual = read_mlx_form(section);
  for (const std::string& key : section.keys()) {
    if (const std::optional<Config> own = section.is_section(key) ? section.section(key) : std::nullopt) {
      quantization.modules_in(read_mlx_form(*own)).add_name(key);
    } else if ((key == "lm_head" || key.find('.') != std::string::npos) && !section.get(key, true)) {
      quantization.modules_in(quantization.plain).add_name(key);
    }
  }
  // MLX's converters leave encoders alone.
  ModuleSet& encoders = quantization.rules.emplace_back(Quantization::Rule{quantization.plain}).modules;
  for (const char* name : {"visual", "vision_tower", "vision_model"}) encoders.add_name(name);
}

// The widths and groups are read off the shapes, so a module that differs from the config's default needs no note.
StoredRows read_mlx(const StoredMatrix& matrix, const NamedTensor& codes) {
  const std::int64_t bits = codes.elements() / matrix.count / matrix.rows * 32 / matrix.columns;
  StoredRows rows{.data = matrix.share(codes, {matrix.rows, words_for(matrix.columns, bits)}),
                  .row_stride = static_cast<std::size_t>(matrix.columns)};

  const std::string float_type = tensor_type_of(matrix.quantization.plain.format);
  const bool usually_affine = is_float(matrix.form.format) || coding_of(matrix.form.format).offsets;
  const NamedTensor scales = matrix.get(matrix.module + ".scales", usually_affine ? float_type : "U8",
                                        {matrix.rows, matrix.columns / std::max(matrix.form.tile_columns, 1)});
  const std::int64_t groups = std::max<std::int64_t>(scales.elements() / matrix.count / matrix.rows, 1);
  const int group = static_cast<int>(matrix.columns / groups);
  const bool affine = scales.type != "U8";
  const std::optional<WeightFormat> format = affine ? affine_format(bits) : microscaled_format(bits, group);
  if (!format || matrix.columns % groups != 0 || (affine && group % 32 != 0)) {
    codes.reject_as_foreign(fmt::format("has {} bits in groups of {} for each of its {} columns, but Quire reads {}",
                                        bits, group, matrix.columns, kMlxTypes));
  }
  if (matrix.tensors.has(matrix.module + ".global_scale")) {
    codes.reject(fmt::format("has a global_scale, which is not supported in an MLX model; {}", kOtherModels));
  }
  rows.format = *format;
  rows.grid = {.scales = matrix.share(scales, {matrix.rows, groups}),
               .tile_columns = std::max(group, 32),
               .exponents = format == WeightFormat::fp8};
  if (!affine) return rows;

  rows.grid.format = scales.float_format();
  const NamedTensor offsets = matrix.get(matrix.module + ".biases", float_type, {matrix.rows, groups});
  offsets.check_type(scales.type);
  rows.grid.offsets = matrix.share(offsets, {matrix.rows, groups});
  return rows;
}

}  // namespace quire::quant
