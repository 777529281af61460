#pragma once

#include <filesystem>
#include <string>

#include "chat/models/served_models.h"
#include "cli/commands.h"

namespace quire::cli {

/// The model's folder or GGUF file. A download shows its progress, and does not start for a model that would not.
std::filesystem::path fetch(const ModelSettings& model);

/// Both show the progress of downloads. The second describes each model when it loads.
std::unique_ptr<ChatModel> load(const ChatModelSettings& settings, TemplateUse use = TemplateUse::if_present);
std::unique_ptr<ModelRegistry> load_all(const ServedModels& settings);

/// Logs what a user may not have meant, such as a GPU that is not used or weights that come from the disk.
void warn_of_placement(const ModelSettings& model, const EngineInfo& info);

/// Logs the model and the memory plan, with those warnings.
void describe(const ModelSettings& model, const EngineInfo& info);

}  // namespace quire::cli
