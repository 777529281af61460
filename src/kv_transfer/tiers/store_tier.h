#pragma once

#include <chrono>
#include <memory>

#include "kv_transfer/tiers/addresses.h"
#include "kv_transfer/tiers/tier.h"

namespace quire::tiers {

/// A Redis or Valkey server, with a value for each record. A value expires `lifetime` after its last use, or up to a
/// tenth sooner the further it lies into its sequence, so that a sequence loses its tail first. It connects
/// when first needed, and again after any fault.
std::unique_ptr<Tier> make_store_tier(StoreAddress address, std::chrono::milliseconds lifetime);

}  // namespace quire::tiers
