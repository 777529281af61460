#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "kv_transfer/tiers/keys.h"

namespace quire::tiers {

/// The length of an owner, or of a tenant's tag, in hexadecimal. Stored names spell them so, as do the strings here.
inline constexpr std::size_t kTagLetters = 16;

/// How long a tier keeps a tombstone: the time of a tenant's deletion, by which it refuses the writes of earlier
/// requests.
inline constexpr std::chrono::days kTombstoneLifetime{7};

/// An order to delete one tenant's records, of every model and setting.
///
/// A record's name gives its owner but not its tenant, so a tier labels an owner with its tenant whenever its records
/// are written or found. An owner without a label may be any tenant's, and goes unless it is known to be another's.
struct Deletion {
  std::string tenant;  ///< Its tag.
  std::set<std::string, std::less<>> owners_of_others;

  /// Recognises the owners that any of the other `tenants` has with any of the `models`.
  static Deletion of(std::string_view tenant, std::span<const std::string> tenants, std::span<const Digest> models);

  bool covers(std::string_view owner, std::optional<std::string_view> label) const {
    return label ? *label == tenant : !owners_of_others.contains(owner);
  }
};

/// Nothing if it is no record's name.
std::optional<std::string_view> owner_in(std::string_view name);

}  // namespace quire::tiers
