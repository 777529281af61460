#include "scheduler/draft_sizer.h"

#include <numeric>

#include <gmock/gmock.h>

namespace quire {
namespace {

/// Streams whose every draft token is right with one chance, on a machine with known costs.
struct Drafters {
  std::vector<Sequence> sequences;
  std::vector<Sequence*> streams;
  DraftSizer sizer;

  explicit Drafters(const std::vector<float>& chances, bool streams_weights = false)
      : sequences(chances.size()), sizer(streams_weights) {
    for (Sequence& sequence : sequences) {
      const float each = chances[streams.size()];
      sequence.draft.size = Draft::kMostTokens;
      float all = 1;
      for (float& chance : sequence.draft.chances) chance = all *= each;
      streams.push_back(&sequence);
    }
  }

  std::vector<int> settle(double weight_seconds, double row_seconds, int spare_rows = 64) {
    std::vector<int> counts;
    for (int step = 0; step < 200; ++step) {
      const std::span<const int> chosen = sizer.choose(streams, step % 5 == 0 ? 0 : spare_rows);
      counts.assign(chosen.begin(), chosen.end());
      const int rows = std::accumulate(counts.begin(), counts.end(), static_cast<int>(counts.size()));
      sizer.observe(rows, weight_seconds + rows * row_seconds);
    }
    return counts;
  }
};

TEST(DraftSizer, DraftsGrowWithTheChanceThatTheyAreRight) {
  EXPECT_EQ(Drafters({0.2F}).settle(0.012, 0.003)[0], 0);
  EXPECT_EQ(Drafters({0.5F}).settle(0.012, 0.003)[0], 1);
  EXPECT_EQ(Drafters({1}).settle(0.012, 0.003)[0], Draft::kMostTokens);
}

TEST(DraftSizer, DraftsEndWhereARowCostsAsMuchAsAToken) {
  EXPECT_THAT(Drafters(std::vector(32, 0.9F)).settle(0.012, 0.003), ::testing::Each(0));

  Drafters lone({0.7F});
  for (int rows = 1; rows <= 8; ++rows) lone.sizer.observe(rows, 0.0001 + rows * 0.003);
  EXPECT_EQ(lone.sizer.choose(lone.streams, 64)[0], 0);
}

TEST(DraftSizer, WhereWeightsStreamDraftsMustFirstShowThatTheyAreCheap) {
  // Each row reads experts of its own.
  Drafters with_experts({0.6F}, true);
  for (int step = 0; step < 100; ++step) {
    with_experts.sizer.observe(1, 0.2);
    ASSERT_EQ(with_experts.sizer.choose(with_experts.streams, 64)[0], 0);
  }

  // All rows share the read of a dense matrix.
  EXPECT_GT(Drafters({0.9F}, true).settle(1, 0.003)[0], 4);
}

TEST(DraftSizer, SpareRowsGoToTheLikeliestDraftTokens) {
  EXPECT_EQ(Drafters({0.5F, 0.99F, 0.1F}).settle(0.1, 0.003, 4), (std::vector{0, 4, 0}));
}

TEST(DraftSizer, AModelDrawsForAFewStreamsAndNotUnderLoad) {
  const auto least_chance = [](int streams, double pass_seconds) {
    DraftSizer sizer(/*streams_weights=*/false, /*has_draft_model=*/true);
    for (int step = 0; step < 100; ++step) {
      const int rows = streams + step % 4;
      sizer.observe(rows, std::max(0.03 + rows * 0.001, rows * 0.004));
      sizer.observe_pass(pass_seconds);
    }
    return sizer.least_chance_to_draw({.streams = streams}, streams);
  };
  EXPECT_LT(least_chance(1, 0.003), 0.3);
  EXPECT_GT(least_chance(1, 0.03), 1);
  EXPECT_GT(least_chance(16, 0.003), 1);
}

TEST(DraftSizer, TriesAModelAtFirstAndThenOnlyNowAndThen) {
  DraftSizer sizer(/*streams_weights=*/false, /*has_draft_model=*/true);
  const Sequence sequence;
  EXPECT_EQ(sizer.sure_drafts(sequence, 16), 0);
  std::vector<int> trials;
  for (int step = 0; step < 150; ++step) {
    if (sizer.sure_drafts(sequence, 1) > 0) {
      trials.push_back(step);
      sizer.observe_round({.streams = 1, .rows = 2});
    }
    sizer.observe(1, 0.01);
  }
  EXPECT_THAT(trials, ::testing::ElementsAre(0, 1, 2, 3, 68, 133));
}

}  // namespace
}  // namespace quire
