#include "scheduler/step_sizer.h"

#include <gtest/gtest.h>

namespace quire {
namespace {

/// The prompt tokens that fit a step, on a machine so slow that only the fewest do.
int fewest_tokens(int sparsity, bool beside_streams, int prompts) {
  const KvLayout layout = KvLayout::plan(std::array{LayerState{1, 16}}, 16, {});
  const Vision vision;
  StepSizer sizer(layout, vision, /*streams_weights=*/false, sparsity);
  const Batch one{.entries = {{{TokenIndex(0), TokenIndex(1)}}}, .tokens = {0}};
  sizer.observe(one, /*had_prompts=*/true, {.total = std::chrono::seconds(1)});
  return sizer.fit(sizer.budget(beside_streams, 512, prompts), TokenRange{TokenIndex(0), TokenIndex(4096)});
}

TEST(StepSizer, APromptAloneGivesEachExpertEnoughTokens) {
  EXPECT_EQ(fewest_tokens(1, false, 1), 64);
  EXPECT_EQ(fewest_tokens(8, false, 1), 256);
  EXPECT_EQ(fewest_tokens(32, false, 1), 512);
}

TEST(StepSizer, ABurstOfPromptsGetsMoreOfAStepThanOne) {
  EXPECT_EQ(fewest_tokens(8, true, 1), 4);
  EXPECT_EQ(fewest_tokens(8, true, 3), 36);
  EXPECT_EQ(fewest_tokens(8, true, 31), 256);
  EXPECT_EQ(fewest_tokens(1, true, 31), 64);
}

}  // namespace
}  // namespace quire
