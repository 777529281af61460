#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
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

/// What tells one model's records from another's.
struct ModelDigests {
  Digest model{};                 ///< Of the weights and the numeric settings.
  std::optional<Digest> encoder;  ///< Of an encoder of images that the first leaves out.
};

/// Names one page of one group, or one recurrent state, by everything that its bits depend on.
struct Key {
  // The first two are zero while the model is unknown.
  Owner owner{};
  Digest digest{};
  std::uint32_t group = 0;  ///< A recurrent state's is the one after the layout's last.

  // These are no part of the name.
  Stamp stamp;  ///< A full tier drops the earliest first.
  TenantTag tenant{};
  Stamp arrival;          ///< Of its request.
  Digest local_digest{};  ///< It leaves the model out, so it is good only within one engine.
  int depth = 0;          ///< The pages of its sequence up to it.

  /// OWNER-DIGEST-GROUP, the first two in hexadecimal.
  std::string name() const;
};

/// `model` is the digest of the weights and the numeric settings.
Owner owner_of(const Digest& model, std::string_view tenant);

TenantTag tag_of(std::string_view tenant);

/// Of one of an image's tiles. Within one engine, the encoder's digest can be left out.
Digest tile_digest(const Digest& image, int tile, const std::optional<Digest>& encoder = std::nullopt);

/// The keys of one sequence: a SHA-256 chain with a link for each page. There is one for local digests, and once the
/// model is known, another for the names of records.
class KeyChain {
 public:
  struct Scope {
    std::string tenant;
    std::string salt;
    std::optional<Digest> adapter;
    int keep = 0;  ///< For AttentionSpan::with_keep. Unless it is 0, it enters the chain at the branch page.
    int branch_page = kUnlimited;
  };

  /// Its request counts as arriving now.
  KeyChain(Scope scope, std::span<const TileSpan> tiles);

  /// Later calls change nothing.
  void set_model(const ModelDigests& digests);
  const std::optional<Digest>& model() const { return model_; }

  const TenantTag& tenant() const { return tenant_; }
  int keep() const { return scope_.keep; }
  TokenIndex end() const { return TokenIndex(static_cast<int>(tokens_.size())); }

  /// Takes in those of a sequence's `tokens` that it has not seen. What stands in a tile's cells does not count.
  void extend(std::span<const TokenId> tokens);

  /// The keys of the same request under LongRoPE's long factors. They have the same owner, and no tokens yet.
  KeyChain for_long_scope() const;

  /// Keys are stamped with this time, less a little for each page, so that a sequence loses its tail first.
  void date(Stamp time) { time_ = time; }

  /// Stands for the tokens before `end`. It needs the model.
  Digest digest(TokenIndex end) const { return digest(stored_, end); }

  /// Of the page that ends at `end`, whole or in part, or of the state there.
  Key key(int group, TokenIndex end) const;

 private:
  struct Links {
    std::vector<Digest> tiles;
    std::vector<Digest> before_page;
  };

  Digest first_link(const Digest& model) const;
  Digest link(const Links& links, int page, TokenIndex end) const;
  Digest digest(const Links& links, TokenIndex end) const;
  void link_full_pages(Links& links) const;

  Scope scope_;
  bool is_long_ = false;
  std::optional<Digest> model_;
  Owner owner_{};
  TenantTag tenant_;
  Stamp arrival_;
  std::vector<TileSpan> tiles_;  ///< Without their images,
  std::vector<Digest> images_;   ///< of which these are the digests.
  std::vector<TokenId> tokens_;
  Links local_;
  Links stored_;
  Stamp time_ = arrival_;
};

}  // namespace quire::tiers
