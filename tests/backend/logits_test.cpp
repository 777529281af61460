#include "backend/cpu/logits.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

namespace quire::cpu {
namespace {

TEST(Logits, TheLargestAreThoseOfAStableSort) {
  std::vector<float> values(5000);
  for (int at = 0; at < 5000; ++at) values[at] = static_cast<float>(at * 7919 % 613);
  std::vector<TokenId> sorted(values.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::greater(), [&](TokenId token) { return values[token]; });
  for (const int count : {0, 1, 20, 700, 5000}) {
    std::vector<TokenId> found;
    find_largest(values, count, found);
    EXPECT_EQ(found, std::vector(sorted.begin(), sorted.begin() + count));
  }
}

TEST(Logits, AShareKeepsWhatAStableSortWould) {
  // Flat, peaked, and with few distinct weights. None is so small that adding it to the rest would round.
  for (const auto& [levels, depth] : {std::pair{100'003, 1.0}, {100'003, 12.0}, {7, 3.0}, {1, 1.0}}) {
    std::vector<float> weights(5003);
    for (int at = 0; at < 5003; ++at)
      weights[at] = static_cast<float>(std::exp(-depth * (at * 7919 % levels) / levels));
    std::vector<TokenId> sorted;
    find_largest(weights, 5003, sorted);
    for (const double share : {0.0, 0.001, 0.5, 0.9, 0.99999}) {
      std::vector<float> expected(weights.size());
      const double wanted = share * sum(weights);
      double mass = 0;
      for (auto token = sorted.begin(); mass == 0 || mass < wanted; ++token) mass += expected[*token] = weights[*token];
      std::vector<float> kept = weights;
      std::vector<float> scratch;
      keep_share(kept, share, scratch);
      EXPECT_TRUE(kept == expected) << levels << " levels, " << depth << " deep, a share of " << share;
    }
  }
}

TEST(Logits, TheFirstOfTheHighestIsFoundAnywhere) {
  for (const int place : {0, 63, 64, 191, 192, 198}) {
    std::vector<float> values(200, -1);
    values[place] = values[199] = 0;
    EXPECT_EQ(find_highest(values, 0), place);
  }
}

}  // namespace
}  // namespace quire::cpu
