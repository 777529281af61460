#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

/// Finds stop strings in texts that come in pieces, in linear time (Aho and Corasick). It takes 13 bytes for each byte
/// of the strings. Immutable, and its copies share everything, so one serves all the replies of a request.
class StopMatcher {
 public:
  /// How far a search has come. A copy can explore text that may yet be taken back.
  struct Progress {
    std::size_t offset = 0;   ///< Bytes read.
    std::uint32_t state = 0;  ///< At 0, no stop string has begun.
  };

  /// The bytes [begin, end) of the whole text.
  struct Match {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  /// Finds nothing.
  StopMatcher() = default;

  /// Throws Error(bad_request) if a string is empty or is not valid UTF-8.
  StopMatcher(std::vector<std::string> strings);
  StopMatcher(std::initializer_list<std::string> strings) : StopMatcher(std::vector<std::string>(strings)) {}

  /// Reads all of `piece`. Of the matches that end in it, and beyond the first `exempt_bytes` of the whole text, gives
  /// the one that starts first, and of those the shortest.
  std::optional<Match> read(std::string_view piece, Progress& progress, std::size_t exempt_bytes) const;

  /// How many of the last bytes read may be the start of a stop string.
  std::size_t undecided(const Progress& progress) const;

 private:
  class Trie;

  std::shared_ptr<const Trie> trie_;  ///< None without strings.
};

}  // namespace quire
