#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "models/tensor_source.h"

namespace quire {

/// A LoRA adapter, whichever program wrote it.
struct Adapter {
  /// Adds `scale` times B times A to one of the model's matrices.
  struct Module {
    int rank = 0;
    int rows = 0;
    int columns = 0;
    float scale = 1;
    std::vector<float> a;  ///< [rank][columns]
    std::vector<float> b;  ///< [rows][rank]
  };

  /// A folder that PEFT or mlx-lm has saved, or a GGUF file or its folder. Throws Error(bad_file) for what is not a
  /// plain LoRA, naming the file and the key or tensor.
  static Adapter read(const std::filesystem::path& path);

  /// A module's name from its layer on, such as "layers.3.mlp.up_proj". What comes before varies among checkpoints.
  static std::string_view key_of(std::string_view module);

  std::string source;                                  ///< For messages.
  std::map<std::string, Module, std::less<>> modules;  ///< By `key_of`, without those that add only zeros.
  TensorSource::Conventions conventions;               ///< The order of its rows.
  Digest digest{};                                     ///< Of the last two.
};

}  // namespace quire
