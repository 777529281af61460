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
  bool is_text_encoder = false;
};

/// Throws Error(bad_file) for one that is not supported, listing those that are.
const Architecture& architecture_of(const Files& files);

/// The same for a file that need not be a model's.
const Architecture& named_architecture(const Metadata& metadata);

/// What `transformers` calls a module such as "blk.3.attn_q"; or that name itself, if it has no other.
std::string module_name(std::string_view module, const Architecture& architecture);

/// The layers of the model proper. After them a file may hold some that predict further tokens.
int count_layers(const Files& files);

}  // namespace quire::gguf
