#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "spec/vision.h"

namespace quire::tiers {

/// Stands for one tenant of one model with one set of numeric settings. It starts the names of their records.
using Owner = std::array<std::uint8_t, 8>;

/// Stands for one tenant, whatever the model.
using TenantTag = std::array<std::uint8_t, 8>;

using Stamp = std::chrono::system_clock::time_point;

/// Names one page of one group, or one recurrent state, by everything that its bits depend on.
struct Key {
  Owner owner{};
  Digest digest{};
  std::uint32_t group = 0;  ///< A recurrent state's is the one after the layout's last.

  // These are no part of the name.
  Stamp stamp;  ///< A full tier drops the earliest first.
  TenantTag tenant{};
  Stamp arrival;  ///< Of its request.

  /// OWNER-DIGEST-GROUP, the first two in hexadecimal.
  std::string name() const;
};

/// `model` is the digest of the weights and the numeric settings.
Owner owner_of(const Digest& model, std::string_view tenant);

TenantTag tag_of(std::string_view tenant);

/// The keys of one sequence: a SHA-256 chain with a link for each page.
class KeyChain {
 public:
  struct Scope {
    Digest model{};
    std::string_view tenant;
    std::string_view salt;
  };

  /// Its request counts as arriving now.
  KeyChain(const Scope& scope, std::span<const TileSpan> tiles);

  const TenantTag& tenant() const { return tenant_; }
  TokenIndex end() const { return TokenIndex(static_cast<int>(tokens_.size())); }

  /// Takes in those of a sequence's `tokens` that it has not seen. What stands in a tile's cells does not count.
  void extend(std::span<const TokenId> tokens);

  /// The keys of the same request under LongRoPE's long factors. They have the same owner, and no tokens yet.
  KeyChain for_long_scope() const;

  /// Keys are stamped with this time, less a little for each page, so that a sequence loses its tail first.
  void date(Stamp time) { time_ = time; }

  /// Stands for the tokens before `end`.
  Digest digest(TokenIndex end) const;

  /// Of the page that ends at `end`, whole or in part, or of the state there.
  Key key(int group, TokenIndex end) const;

 private:
  Digest link(int page, TokenIndex end) const;

  Owner owner_;
  TenantTag tenant_;
  Stamp arrival_;
  std::vector<TileSpan> tiles_;  ///< Without their images.
  std::vector<TokenId> tokens_;
  std::vector<Digest> links_;  ///< Before each page.
  Stamp time_ = arrival_;
};

}  // namespace quire::tiers
