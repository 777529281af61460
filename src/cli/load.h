#pragma once

#include <filesystem>
#include <string>

#include "cli/commands.h"

namespace quire::cli {

/// MODEL, with any --revision in it.
std::string full_name(const ModelSettings& model);

/// The model's folder or GGUF file. A download shows its progress, and does not start for a model that would not.
std::filesystem::path fetch(const ModelSettings& model);

enum class TemplateUse { if_present, required, none };

/// Fetches and loads the model. Its chat template is read first, since that fails sooner.
std::unique_ptr<ChatModel> load(const ChatModelSettings& settings, TemplateUse use = TemplateUse::if_present);

/// For the commands that need a model to generate. Throws Error(bad_setting).
void require_generation(Task task, const ModelSettings& model);

/// Logs what a user may not have meant, such as a GPU that is not used or weights that come from the disk.
void warn_of_placement(const ModelSettings& model, const EngineInfo& info);

/// Logs the model and the memory plan, with those warnings.
void describe(const ModelSettings& model, const EngineInfo& info);

}  // namespace quire::cli
