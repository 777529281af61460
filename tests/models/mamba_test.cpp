// What a Mamba layer reads from a config. The engine's tests compare the layer itself with `transformers`.

#include "models/mamba.h"

#include <gmock/gmock.h>

#include "support/support.h"

namespace quire::testing {
namespace {

Mamba mamba_with(const std::string& keys, int groups = 2) {
  Mamba mamba{.heads = 4, .head_dim = 8, .state_dim = 16, .groups = groups, .taps = 4};
  mamba.finish_reading(Config::parse("{" + keys + "}", "config.json"), {"n_groups", "hidden_act"});
  return mamba;
}

TEST(MambaConfig, TimeStepsAreUnlimitedUnlessTheConfigLimitsThem) {
  const auto limits = [](const std::string& keys) {
    const Mamba mamba = mamba_with(keys);
    return std::pair{mamba.least_step, mamba.most_step};
  };
  const std::pair unlimited{0.0F, std::numeric_limits<float>::max()};
  EXPECT_EQ(limits(R"("time_step_min": 0.001)"), unlimited);
  EXPECT_EQ(limits(R"("time_step_limit": null)"), unlimited);
  EXPECT_EQ(limits(R"("time_step_limit": [0.0, Infinity])"), unlimited);
  EXPECT_EQ(limits(R"("time_step_limit": [0.25, 2])"), std::pair(0.25F, 2.0F));
}

TEST(MambaConfig, WhatCannotRunIsRefusedByItsKey) {
  using ::testing::HasSubstr;
  EXPECT_THAT(error_of([] { mamba_with("", 3); }), HasSubstr("'n_groups' does not divide the 4 Mamba heads"));
  EXPECT_THAT(error_of([] { mamba_with(R"("hidden_act": "mish")"); }), HasSubstr("'hidden_act' is 'mish'"));
  for (const std::string limit : {"[]", "1", "[2, 1]", "[-2, -1]", "[0, 1, 2]"}) {
    EXPECT_THAT(error_of([&] { mamba_with(R"("time_step_limit": )" + limit); }),
                HasSubstr("'time_step_limit' must be"));
  }
}

}  // namespace
}  // namespace quire::testing
