#include "cache/tile_names.h"

#include "base/error.h"

namespace quire {

void TileNames::name(std::span<const TileSpan> tiles, std::span<TokenId> tokens) {
  for (const TileSpan& tile : tiles) {
    const auto [place, is_new] = names_.try_emplace(tile.digest);
    if (is_new) {
      if (spare_.empty()) {
        spare_.push_back(~static_cast<TokenId>(entries_.size()));
        entries_.emplace_back();
      }
      place->second = spare_.back();
      spare_.pop_back();
      entries_[~place->second].place = place;
    }
    for (TokenIndex token = tile.tokens.begin; token < tile.tokens.end; token = token + 1) {
      if (!tile.is_gap(token)) tokens[token.value()] = place->second;
    }
    retain(tokens.subspan(tile.tokens.begin.value(), tile.tokens.size()));
  }
}

void TileNames::retain(std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) {
    if (!is_tile_name(token)) continue;
    check(~token < std::ssize(entries_), "a negative token is the name of a tile");
    ++entries_[~token].uses;
  }
}

void TileNames::release(std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) {
    if (!is_tile_name(token) || --entries_[~token].uses > 0) continue;
    names_.erase(entries_[~token].place);
    spare_.push_back(token);
  }
}

}  // namespace quire
