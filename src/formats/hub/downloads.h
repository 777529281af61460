#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "formats/hub/cache.h"
#include "formats/hub/name.h"

// What the cache holds, whichever program put it there. Nothing here uses the network.

namespace quire::hub {

/// A model whose files are all there. It need not be one that Quire can run.
struct Download {
  Name name;  ///< It names this model and no other.
  std::string commit;
  std::filesystem::path path;  ///< The folder, or the first GGUF part.
  std::uint64_t bytes = 0;     ///< Of the weights, and of a GGUF model's projector.
};

/// Those of one repository, or of all, by name. A commit that several revisions stand for comes once for each.
std::vector<Download> list_downloads(const RepositoryCache& cache);
std::vector<Download> list_downloads(const std::filesystem::path& cache);

}  // namespace quire::hub
