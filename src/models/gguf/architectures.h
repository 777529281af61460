#pragma once

#include <span>
#include <string_view>

#include "formats/gguf/files.h"
#include "models/gguf/rename.h"
#include "models/tensor_source.h"

namespace quire::gguf {

class Translation;

/// How llama.cpp's converter treats one family.
struct Architecture {
  std::string_view name;        ///< `general.architecture`
  std::string_view model_type;  ///< config.json's.
  void (*translate)(Translation&);
  std::span<const Rename> renames;  ///< Those that differ from Llama's.
  TensorSource::Conventions conventions;
  bool gated_queries = false;  ///< As `AttentionOptions::gated`.
};

/// Throws Error(bad_file) for one that is not supported, listing those that are.
const Architecture& architecture_of(const Files& files);

/// The layers of the model proper. After them a file may hold some that predict further tokens.
int count_layers(const Files& files);

}  // namespace quire::gguf
