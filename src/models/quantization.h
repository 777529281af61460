#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "formats/config.h"
#include "models/quantization/module_set.h"
#include "spec/weight_format.h"

namespace quire {

/// Where ModelOpt, AutoGPTQ and AutoAWQ describe their work when config.json does not.
inline constexpr std::array kQuantizationFiles{"hf_quant_config.json", "quantize_config.json", "quant_config.json"};

/// How a config says that its safetensors are stored. The tensors themselves have the last word; this refuses what is
/// unsupported before any is downloaded, and stands in for them when there is only a config.
struct Quantization {
  enum class Method { none, mlx, fp8, mxfp4_experts, awq, gptq, compressed_tensors, modelopt };

  /// A format, and the tile of a matrix that shares a scale.
  struct Form {
    static constexpr int kAll = 0;  ///< For a side of the tile.

    WeightFormat format = WeightFormat::bf16;
    int tile_rows = 1;
    int tile_columns = 32;
    bool packed = false;  ///< The codes are in compressed-tensors' `weight_packed`.

    bool operator==(const Form&) const = default;
  };

  struct Rule {
    Form form;
    ModuleSet modules;
  };

  Method method = Method::none;
  Form plain;                            ///< Of what is not quantised.
  Form usual;                            ///< Of a matrix,
  std::vector<Rule> rules;               ///< unless one of these has its module. The first counts.
  ZeroLayout zeros = ZeroLayout::bytes;  ///< Of AWQ and GPTQ, whose tensors do not show it.

  /// From config.json. Throws Error(bad_file), naming what is unsupported and a way out.
  static Quantization read(const Config& config);

  /// Takes in a `quantization_config`, or one of `kQuantizationFiles`. `unnamed` is the method of one that gives little
  /// but its `bits`. Throws as `read` does.
  void describe(const Config& section, std::string_view unnamed);

  /// The modules of the rule for `form`, which goes last if it is new.
  ModuleSet& modules_in(const Form& form);

  Form form_of(std::string_view module, int columns) const;
};

}  // namespace quire
