#pragma once

#include <map>
#include <string>
#include <string_view>

#include "formats/config.h"
#include "spec/weight_format.h"

namespace quire {

/// How a config says that its safetensors are stored. The tensors themselves have the last word; this refuses what is
/// unsupported before any is downloaded, and stands in for them when there is only a config.
struct Quantization {
  enum class Method { none, mlx, fp8, mxfp4_experts };

  /// A format, and the tile of a matrix that shares a scale.
  struct Form {
    WeightFormat format = WeightFormat::bf16;
    int tile_rows = 1;
    int tile_columns = 32;
  };

  Method method = Method::none;
  Form plain;                                    ///< Of what is not quantised.
  Form usual;                                    ///< Of a matrix,
  std::map<std::string, Form, std::less<>> own;  ///< unless it, or a module around it, is named here.

  /// Throws Error(bad_file), naming an unsupported method or width and those that are supported.
  static Quantization read(const Config& config);

  Form form_of(std::string_view module, int columns) const;
};

}  // namespace quire
