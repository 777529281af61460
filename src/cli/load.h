#pragma once

#include <filesystem>
#include <string>

#include "cli/commands.h"
#include "formats/hub.h"

namespace quire::cli {

/// The model's folder or GGUF file. A download shows its progress, and stops at a config or header that Quire cannot
/// run.
std::filesystem::path fetch(const ModelSettings& model);

/// The same without the weights.
Outline outline(const ModelSettings& model);

enum class TemplateUse { if_present, required, none };

/// Fetches and loads the model. Its chat template is read first, since that fails sooner.
std::unique_ptr<ChatModel> load(const ChatModelSettings& settings, TemplateUse use = TemplateUse::if_present);

/// Logs the model and the memory plan.
void describe(const ModelSettings& model, const EngineInfo& info);

}  // namespace quire::cli
