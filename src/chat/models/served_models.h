#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/models/loading.h"
#include "chat/models/model_registry.h"

namespace quire {

/// A process's models. Flags that name a file or a name for one model are the first one's.
struct ServedModels : ChatModelSettings {
  std::optional<std::string> served_name;
  std::vector<std::string> further;
  bool offers_downloads = false;
};

/// Is called on any thread.
using OnLoaded = std::function<void(const ChatModelSettings&, const ChatModel&)>;

/// Downloads those that are named, and loads the first. Of several models, one whose files are at fault is only logged.
std::unique_ptr<ModelRegistry> open_models(const ServedModels& settings, const OnProgress& on_progress,
                                           const OnLoaded& on_loaded);

}  // namespace quire
