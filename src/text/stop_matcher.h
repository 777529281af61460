#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

/// Finds stop strings in a text that comes in pieces. Each byte is read once for each string (Knuth, Morris and Pratt).
class StopMatcher {
 public:
  /// How far a search has come. A copy can explore text that may yet be taken back.
  struct Progress {
    std::size_t offset = 0;              ///< Bytes read.
    std::vector<std::uint32_t> matched;  ///< For each string, how much of its start the text ends with.

    /// How many of the last bytes read may be the start of a stop string.
    std::size_t undecided() const;
  };

  struct Match {
    std::string_view stop;  ///< Lives as long as the matcher.
    std::size_t begin = 0;  ///< From the start of the whole text.
  };

  /// Throws Error(bad_request) if a string is empty or is not valid UTF-8.
  explicit StopMatcher(std::vector<std::string> strings);

  Progress start() const { return {0, std::vector<std::uint32_t>(stops_.size())}; }

  /// Reads all of `piece`. Of the matches that end in it, and beyond the first `exempt_bytes` of the whole text, gives
  /// the one that starts first, and of those the shortest.
  std::optional<Match> read(std::string_view piece, Progress& progress, std::size_t exempt_bytes) const;

 private:
  struct Stop {
    std::string text;
    std::vector<std::uint32_t> borders;  ///< For each length, the longest shorter prefix that ends that prefix too.

    std::uint32_t advance(std::uint32_t matched, char byte) const;
  };

  std::vector<Stop> stops_;
};

}  // namespace quire
