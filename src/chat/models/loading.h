#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "chat/chat_model.h"
#include "formats/hub.h"

namespace quire {

struct ModelSettings {
  std::string name;  ///< A folder, a GGUF file, or a name on Hugging Face.
  std::optional<std::string> revision;
  EngineOptions engine;
};

/// For a model that is to reply.
struct ChatModelSettings : ModelSettings {
  TemplateOptions chat;
  SamplingFlags sampling;
  media::ImageOptions images;
};

using OnProgress = std::function<void(const DownloadProgress&)>;

/// The model's name, with any revision in it.
std::string full_name(const ModelSettings& model);

/// The model's folder or GGUF file. Its draft model is fetched too.
std::filesystem::path fetch_with_draft(const ModelSettings& model, FetchHooks hooks, const OnProgress& on_progress);

enum class TemplateUse { if_present, required, none };

/// Fetches and loads the model. Its chat template is read first, since that fails sooner.
std::unique_ptr<ChatModel> load_chat_model(const ChatModelSettings& settings, TemplateUse use,
                                           const OnProgress& on_progress);

/// For work that needs a model to generate. Throws Error(bad_setting).
void require_generation(Task task, const ModelSettings& model);

}  // namespace quire
