#pragma once

#include <map>
#include <span>
#include <vector>

#include "spec/vision.h"

namespace quire {

using TileDigest = decltype(TileSpan::digest);

/// Names tiles, so that the cache's keys stay tokens: every token of a tile is its name, a negative id. No two digests
/// have one name at the same time, so equal tokens still mean equal bits, wherever a page or a match ends.
///
/// A name lasts while any token that has been retained spells it.
class TileNames {
 public:
  std::size_t size() const { return names_.size(); }

  /// Writes each tile's name over its tokens, but for its gaps, and retains them.
  void name(std::span<const TileSpan> tiles, std::span<TokenId> tokens);

  /// Both pass over ordinary tokens.
  void retain(std::span<const TokenId> tokens);
  void release(std::span<const TokenId> tokens);

 private:
  using Names = std::map<TileDigest, TokenId>;

  struct Entry {
    Names::iterator place;
    std::size_t uses = 0;
  };

  Names names_;
  std::vector<Entry> entries_;  ///< By the complement of the name.
  std::vector<TokenId> spare_;
};

}  // namespace quire
