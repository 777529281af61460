#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kv_transfer/tiers/keys.h"
#include "spec/kv_layout.h"

namespace quire::tiers {

/// For each key, the number of the first source that has it.
using Probe = std::function<std::vector<std::optional<int>>(std::span<const Key> keys)>;

/// The furthest point at which a sequence can resume from stored records, and where those are.
struct SearchResult {
  struct Place {
    Key key;
    TokenIndex end;  ///< The record's own.
    int source = 0;
  };

  TokenIndex end;
  std::map<std::pair<int, TokenIndex>, Place> places;  ///< By group and end.

  /// A record that serves for a group's page up to `part_end`, or for the state there; or null.
  const Place* place_of(const KvLayout& layout, int group, TokenIndex part_end) const;
};

/// The sequence has all that it needs at `lacking.begin`, which is the result if nothing better is stored.
SearchResult search(const KeyChain& chain, const KvLayout& layout, TokenRange lacking, const Probe& probe);

}  // namespace quire::tiers
