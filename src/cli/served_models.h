#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/models/model_registry.h"
#include "cli/commands.h"

namespace quire::cli {

/// The models of `quire serve`. Flags that name a file or a name for one model are the first one's.
struct ServedModels : ChatModelSettings {
  std::optional<std::string> served_name;
  std::vector<std::string> further;
  bool offers_downloads = false;
};

/// Downloads those that are named, and loads the first. Of several models, one whose files are at fault is only logged.
std::unique_ptr<ModelRegistry> open_models(const ServedModels& settings);

}  // namespace quire::cli
