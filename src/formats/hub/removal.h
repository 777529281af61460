#pragma once

#include <cstdint>

#include "formats/hub/cache.h"
#include "formats/hub/name.h"

// Deletes from the cache, and leaves it valid for huggingface_hub at every step. Content goes only once no snapshot
// links to it, and no link out of the cache is followed. Both functions give the bytes freed, and throw Error.

namespace quire::hub {

/// Deletes the one model that a name stands for, whole or not. Other quantisations and other revisions stay.
std::uint64_t remove_model(const RepositoryCache& cache, const Name& name);

/// Deletes every revision, and unfinished downloads too.
std::uint64_t remove_repository(const RepositoryCache& cache);

}  // namespace quire::hub
