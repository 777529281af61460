#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace quire {

struct TokenTally {
  std::uint64_t prompt_tokens = 0;  ///< Of requests whose prompts are done.
  std::uint64_t cached_tokens = 0;  ///< Those of them that the cache supplied.
  std::uint64_t generated_tokens = 0;

  void add(const TokenTally& more) {
    prompt_tokens += more.prompt_tokens;
    cached_tokens += more.cached_tokens;
    generated_tokens += more.generated_tokens;
  }
};

/// One tenant's part of an engine. Nothing in it depends on what others hold or do.
struct TenantView {
  static constexpr std::size_t kMostRequests = 256;

  /// Its bytes of the pool, of one kind.
  struct Share {
    std::string kind;  ///< full, window, latent, recurrent or images.
    std::size_t held_bytes = 0;
    std::size_t leased_bytes = 0;
    std::size_t cached_bytes = 0;
  };

  struct Sequence {
    std::string label;
    bool is_running = false;
    int prompt_tokens = 0;
    int computed_tokens = 0;
    int generated_tokens = 0;
  };

  std::vector<Share> shares;
  int running = 0;
  int waiting = 0;
  std::vector<Sequence> sequences;  ///< The running first, each from the oldest; at most kMostRequests.
  TokenTally tally;  ///< Since start-up. Unless the tenant is enrolled, it may be reset once that holds nothing.
};

}  // namespace quire
