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

Digest tile_digest(const Digest& image, int tile, const std::optional<Digest>& encoder) {
  std::string bytes = std::string(image.begin(), image.end()) + std::to_string(tile);
  if (encoder) bytes.append(encoder->begin(), encoder->end());
  return sha256(bytes);
}

KeyChain::KeyChain(Scope scope, std::span<const TileSpan> tiles)
    : scope_(std::move(scope)),
      tenant_(tag_of(scope_.tenant)),
      arrival_(system_clock().calendar()),
      tiles_(tiles.begin(), tiles.end()) {
  local_.before_page = {first_link({})};
  for (TileSpan& tile : tiles_) {
    local_.tiles.push_back(tile.digest);
    images_.push_back(tile.image ? tile.image->digest : Digest{});
    tile.image.reset();
  }
}

void KeyChain::set_model(const ModelDigests& digests) {
  if (model_) return;
  model_ = digests.model;
  owner_ = owner_of(digests.model, scope_.tenant);
  stored_ = {local_.tiles, {first_link(digests.model)}};
  for (std::size_t tile = 0; digests.encoder && tile < tiles_.size(); ++tile) {
    stored_.tiles[tile] = tile_digest(images_[tile], tiles_[tile].index, digests.encoder);
  }
  link_full_pages(stored_);
}

void KeyChain::extend(std::span<const TokenId> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin() + std::ssize(tokens_), tokens.end());
  link_full_pages(local_);
  if (model_) link_full_pages(stored_);
}

KeyChain KeyChain::for_long_scope() const {
  KeyChain chain = *this;
  chain.is_long_ = true;
  chain.tokens_.clear();
  chain.local_.before_page = {chain.first_link({})};
  if (model_) chain.stored_.before_page = {chain.first_link(*model_)};
  return chain;
}

Digest KeyChain::first_link(const Digest& model) const {
  Digest first = TaggedHasher().add("model", model).add("tenant", scope_.tenant).add("salt", scope_.salt).finish();
  if (scope_.adapter) first = TaggedHasher().add("base", first).add("adapter", *scope_.adapter).finish();
  return is_long_ ? TaggedHasher().add("long", first).finish() : first;
}

void KeyChain::link_full_pages(Links& links) const {
  for (int page = static_cast<int>(links.before_page.size()) - 1; page < page_of(end()); ++page) {
    links.before_page.push_back(link(links, page, end_of_page(page)));
  }
}

Digest KeyChain::link(const Links& links, int page, TokenIndex end) const {
  const TokenIndex begin = start_of_page(page);
  std::array<TokenId, kPageTokens> spelling{};
  std::copy(tokens_.begin() + begin.value(), tokens_.begin() + end.value(), spelling.begin());

  TaggedHasher hasher;
  hasher.add("before", links.before_page[page]);
  if (page == scope_.branch_page && scope_.keep != 0) hasher.add("keep", std::array{scope_.keep});
  for (auto tile = std::ranges::upper_bound(tiles_, begin, {}, [](const TileSpan& one) { return one.tokens.end; });
       tile != tiles_.end() && tile->tokens.begin < end; ++tile) {
    // The tag is part of the stored format.
    hasher.add("view", links.tiles[tile - tiles_.begin()]).add("at", std::array{tile->tokens.begin.value()});
    for (TokenIndex token = std::max(tile->tokens.begin, begin); token < std::min(tile->tokens.end, end);
         token = token + 1) {
      if (!tile->is_gap(token)) spelling[token - begin] = -1;
    }
  }
  return hasher.add("tokens", std::span(spelling).first(end - begin)).finish();
}

Digest KeyChain::digest(const Links& links, TokenIndex end) const {
  return slot_of(end) == Slot(0) ? links.before_page[page_of(end)] : link(links, page_of(end), end);
}

Key KeyChain::key(int group, TokenIndex end) const {
  const Stamp stamp = time_ - std::chrono::microseconds(pages_before(end));
  return {owner_,
          model_ ? digest(stored_, end) : Digest{},
          static_cast<std::uint32_t>(group),
          stamp,
          tenant_,
          arrival_,
          digest(local_, end),
          pages_before(end)};
}

}  // namespace quire::tiers
