#include "backend/expert_cache.h"

#include <map>
#include <set>

#include <gtest/gtest.h>

#include "backend/routing_trace.h"

namespace quire::testing {
namespace {

using Moves = TracePlayer::Moves;

// The routers of Qwen3.6-35B-A3B and of GPT-OSS-20B, with fewer layers.
constexpr RoutingTrace::Shape kManyExperts{.layers = 2, .experts = 256, .chosen = 8};
constexpr RoutingTrace::Shape kFewExperts{.layers = 8, .experts = 32, .chosen = 4};

/// Calls `check(trace, player)` for each kind of router, strength of skew and size of cache, once that has warmed up.
template <typename Check>
void for_each_skewed_trace(const Check& check) {
  for (const auto& [shape, moves] : {std::pair(kManyExperts, Moves::on_miss), {kFewExperts, Moves::after_steps}}) {
    for (const double skew : {0.5, 0.9, 1.3}) {
      for (const double share : {0.1, 0.3, 0.6}) {
        SCOPED_TRACE(::testing::Message() << shape.experts << " experts, skew " << skew << ", share " << share);
        RoutingTrace trace(shape, skew);
        TracePlayer player(trace, share, moves);
        player.play(400);
        player.take_figures();
        check(trace, player);
      }
    }
  }
}

void expect_near_best_fixed_choice(TracePlayer& player) {
  const TracePlayer::Figures figures = player.take_figures();
  EXPECT_GE(figures.hit_rate, 0.9 * figures.best_fixed_hit_rate);
}

void use_in_steps(ExpertCache& cache, int expert, int steps) {
  for (int step = 0; step < steps; ++step) {
    cache.use(expert, 1);
    cache.release();
  }
}

/// It holds the first experts, which have not been used.
ExpertCache preloaded(int experts, int slots) {
  ExpertCache cache(experts, slots);
  for (int expert = 0; expert < slots; ++expert) cache.finish(*cache.begin_move(expert));
  return cache;
}

TEST(ExpertCache, ComesWithinATenthOfTheBestFixedChoiceAlsoAsTopicsDriftBetweenPrompts) {
  for_each_skewed_trace([](RoutingTrace& trace, TracePlayer& player) {
    player.play(1000);
    expect_near_best_fixed_choice(player);

    for (int turn = 1; turn <= 100; ++turn) {
      trace.drift();
      player.play(10);
      if (turn % 25 == 0) player.play(2, 128);
    }
    expect_near_best_fixed_choice(player);
  });
}

TEST(ExpertCache, FollowsAChangeOfTopicWithinSomeHundredTokens) {
  for_each_skewed_trace([](RoutingTrace& trace, TracePlayer& player) {
    trace.change_topic();
    player.play(500);
    player.take_figures();
    player.play(1000);
    expect_near_best_fixed_choice(player);
  });
}

TEST(ExpertCache, EvenRoutingHitsTheCachesShareAndHardlyMovesAnything) {
  RoutingTrace trace(kManyExperts, 0);
  TracePlayer player(trace, 0.4);
  player.play(3000);
  const TracePlayer::Figures figures = player.take_figures();
  EXPECT_NEAR(figures.hit_rate, 0.4, 0.02);
  EXPECT_LT(figures.moves_per_use, 0.015);
}

TEST(ExpertCache, ALongPromptThatUsesEveryExpertEvictsNone) {
  ExpertCache cache = preloaded(64, 16);
  for (int chunk = 0; chunk < 100; ++chunk) {
    for (int expert = 0; expert < cache.experts(); ++expert) {
      cache.use(expert, cache.slot_of(expert) ? 2 : 500);
      ASSERT_FALSE(cache.begin_best_move()) << "chunk " << chunk << ", expert " << expert;
      cache.release();
    }
  }
}

TEST(ExpertCache, OneThatWasNeverUsedGoesBeforeOneThatWasUsedLongAgo) {
  ExpertCache cache = preloaded(4, 3);
  use_in_steps(cache, 0, 1);
  use_in_steps(cache, 2, 1);
  use_in_steps(cache, 3, 10'000);
  EXPECT_EQ(cache.begin_best_move()->evicted, 1);
}

TEST(ExpertCache, KeepsAnExpertUntilItIsReleased) {
  ExpertCache cache = preloaded(8, 1);
  use_in_steps(cache, 1, 20);
  cache.use(0, 1);
  EXPECT_FALSE(cache.begin_move(1));
  cache.release();
  EXPECT_EQ(cache.begin_move(1)->evicted, 0);
}

TEST(ExpertCache, FillsFreeSlotsWithTheMostUsedFirst) {
  ExpertCache cache(8, 3);
  use_in_steps(cache, 5, 1);
  use_in_steps(cache, 2, 2);
  for (const int expert : {2, 5, 0}) EXPECT_EQ(cache.begin_best_move()->expert, expert);
  EXPECT_FALSE(cache.begin_best_move());
}

/// Where the moves that a cache has given out must have left each expert.
struct SlotModel {
  std::map<int, int> arrived;  ///< Experts and their slots.
  std::map<int, ExpertCache::Move> moving;
  std::set<int> held;
  int evictions = 0;

  int taken() const { return static_cast<int>(arrived.size() + moving.size()); }

  void begin(const ExpertCache& cache, const std::optional<ExpertCache::Move>& move) {
    if (!move) {
      ASSERT_EQ(taken(), std::min(cache.slots(), cache.experts()));
      return;
    }
    ASSERT_EQ(move->evicted.has_value(), taken() == cache.slots());
    if (move->evicted) {
      ASSERT_FALSE(held.contains(*move->evicted));
      ASSERT_EQ(arrived.at(*move->evicted), move->slot);
      evictions += static_cast<int>(arrived.erase(*move->evicted));
    }
    ASSERT_TRUE(!arrived.contains(move->expert) && moving.emplace(move->expert, *move).second);
  }

  void compare(const ExpertCache& cache) const {
    std::set<int> slots;
    for (int expert = 0; expert < cache.experts(); ++expert) {
      ASSERT_EQ(cache.is_moving(expert), moving.contains(expert));
      ASSERT_EQ(cache.slot_of(expert), arrived.contains(expert) ? std::optional(arrived.at(expert)) : std::nullopt);
    }
    for (const auto& [expert, slot] : arrived) slots.insert(slot);
    for (const auto& [expert, move] : moving) slots.insert(move.slot);
    ASSERT_EQ(std::ssize(slots), taken());
    ASSERT_TRUE(slots.empty() || (*slots.begin() >= 0 && *slots.rbegin() < cache.slots()));
    ASSERT_EQ(cache.free_slots(), cache.slots() - taken());
  }
};

TEST(ExpertCache, AgreesWithASimpleModelUnderRandomCalls) {
  Dice dice(1);
  int evictions = 0;
  for (int round = 0; round < 60; ++round) {
    const int experts = dice.one_of({1, 2, 7, 16, 21});
    ExpertCache cache(experts, dice.below(experts + 2));
    SlotModel model;
    for (int call = 0; call < 600 && !HasFailure(); ++call) {
      const int expert = dice.one_in(2) ? call / 40 % experts : dice.below(experts);
      if (dice.one_in(2)) {
        cache.use(expert, 1 + dice.below(4));
        model.held.insert(expert);
      } else if (dice.one_in(3)) {
        cache.release();
        model.held.clear();
      } else if (const auto ending = model.moving.extract(expert)) {
        const bool arrives = !dice.one_in(4);
        arrives ? cache.finish(ending.mapped()) : cache.cancel(ending.mapped());
        if (arrives) model.arrived.emplace(expert, ending.mapped().slot);
      } else {
        model.begin(cache, model.arrived.contains(expert) ? cache.begin_best_move() : cache.begin_move(expert));
      }
      model.compare(cache);
    }
    evictions += model.evictions;
  }
  EXPECT_GT(evictions, 100);
}

TEST(ExpertCache, MayHaveNoExperts) {
  EXPECT_FALSE(ExpertCache(0, 0).begin_best_move());
}

}  // namespace
}  // namespace quire::testing
