#include "text/stop_matcher.h"

#include <random>

#include <gtest/gtest.h>

namespace quire {
namespace {

TEST(StopMatcher, AgreesWithASearchForEachString) {
  std::mt19937 random(1);
  const auto word = [&](std::size_t most) {
    std::string text(1 + random() % most, 'a');
    for (char& letter : text) letter = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string> stops(1 + random() % 5);
    for (std::string& stop : stops) stop = word(6);
    const StopMatcher matcher(stops);
    const std::size_t exempt = random() % 8;
    StopMatcher::Progress progress;
    for (std::string text; text.size() < 30;) {
      const std::string piece = word(4);
      const std::size_t counts_after = std::max(text.size(), exempt);
      text += piece;
      std::pair first(text.size(), text.size());
      std::size_t undecided = 0;
      for (std::size_t begin = 0; begin < text.size(); ++begin) {
        const std::string_view rest = std::string_view(text).substr(begin);
        for (const std::string& stop : stops) {
          const std::size_t end = begin + stop.size();
          if (rest.starts_with(stop) && end > counts_after) first = std::min(first, {begin, end});
          if (stop.starts_with(rest) && stop != rest) undecided = std::max(undecided, rest.size());
        }
      }
      const auto found = matcher.read(piece, progress, exempt).value_or(StopMatcher::Match{text.size(), text.size()});
      ASSERT_EQ(std::pair(found.begin, found.end), first) << text;
      ASSERT_EQ(matcher.undecided(progress), undecided) << text;
    }
  }
}

}  // namespace
}  // namespace quire
