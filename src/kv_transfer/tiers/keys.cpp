#include "kv_transfer/tiers/keys.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/clock.h"

namespace quire::tiers {
namespace {

std::array<std::uint8_t, 8> shorten(const Digest& digest) {
  std::array<std::uint8_t, 8> start{};
  std::copy_n(digest.begin(), start.size(), start.begin());
  return start;
}

}  // namespace

std::string Key::name() const {
  return fmt::format("{}-{}-{}", to_hex(owner), to_hex(digest), group);
}

Owner owner_of(const Digest& model, std::string_view tenant) {
  return shorten(TaggedHasher().add("model", model).add("owner", tenant).finish());
}

TenantTag tag_of(std::string_view tenant) {
  return shorten(TaggedHasher().add("tenant", tenant).finish());
}

KeyChain::KeyChain(const Scope& scope, std::span<const TileSpan> tiles)
    : owner_(owner_of(scope.model, scope.tenant)),
      tenant_(tag_of(scope.tenant)),
      arrival_(system_clock().calendar()),
      tiles_(tiles.begin(), tiles.end()),
      links_{TaggedHasher().add("model", scope.model).add("tenant", scope.tenant).add("salt", scope.salt).finish()} {
  for (TileSpan& tile : tiles_) tile.image.reset();
}

void KeyChain::extend(std::span<const TokenId> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin() + std::ssize(tokens_), tokens.end());
  for (int page = static_cast<int>(links_.size()) - 1; page < page_of(end()); ++page) {
    links_.push_back(link(page, end_of_page(page)));
  }
}

KeyChain KeyChain::for_long_scope() const {
  KeyChain chain = *this;
  chain.tokens_.clear();
  chain.links_.assign(1, TaggedHasher().add("long", links_.front()).finish());
  return chain;
}

Digest KeyChain::link(int page, TokenIndex end) const {
  const TokenIndex begin = start_of_page(page);
  std::array<TokenId, kPageTokens> spelling{};
  std::copy(tokens_.begin() + begin.value(), tokens_.begin() + end.value(), spelling.begin());

  TaggedHasher hasher;
  hasher.add("before", links_[page]);
  for (auto tile = std::ranges::upper_bound(tiles_, begin, {}, [](const TileSpan& one) { return one.tokens.end; });
       tile != tiles_.end() && tile->tokens.begin < end; ++tile) {
    // The tag is part of the stored format.
    hasher.add("view", tile->digest).add("at", std::array{tile->tokens.begin.value()});
    for (TokenIndex token = std::max(tile->tokens.begin, begin); token < std::min(tile->tokens.end, end);
         token = token + 1) {
      if (!tile->is_gap(token)) spelling[token - begin] = -1;
    }
  }
  return hasher.add("tokens", std::span(spelling).first(end - begin)).finish();
}

Digest KeyChain::digest(TokenIndex end) const {
  return slot_of(end) == Slot(0) ? links_[page_of(end)] : link(page_of(end), end);
}

Key KeyChain::key(int group, TokenIndex end) const {
  const Stamp stamp = time_ - std::chrono::microseconds(pages_before(end));
  return {owner_, digest(end), static_cast<std::uint32_t>(group), stamp, tenant_, arrival_};
}

}  // namespace quire::tiers
