#pragma once

#include <filesystem>
#include <string>

#include "cli/commands.h"
#include "engine/engine.h"
#include "formats/hub.h"

namespace quire::cli {

/// The model's folder or GGUF file. A download shows its progress, and stops at a config or header that Quire cannot
/// run.
std::filesystem::path fetch(const ModelSettings& model);

/// The same without the weights.
Outline outline(const ModelSettings& model);

/// Logs the model and the memory plan.
void describe(const ModelSettings& model, const EngineInfo& info);

}  // namespace quire::cli
