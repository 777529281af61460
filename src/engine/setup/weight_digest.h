#pragma once

#include <optional>

#include "base/hash.h"
#include "base/thread_pool.h"

namespace quire {

class StoredModel;

/// Of the config, the revision and every tensor's content. It reads them all. Most projectors are left out.
Digest weight_digest(const StoredModel& stored, ThreadPool& threads);

/// Of a projector that `weight_digest` leaves out.
std::optional<Digest> encoder_digest(const StoredModel& stored, ThreadPool& threads);

}  // namespace quire
