// Plays skewed traces of routing to an ExpertCache, and prints a line of JSON for each: the cache's hit rate, and that
// of the best fixed choice of experts. The cache starts with a blind choice, and what it misses while it learns counts.

#include <cstdio>

#include "backend/routing_trace.h"

namespace quire::testing {
namespace {

constexpr int kTokens = 4096;
constexpr double kShare = 1.0 / 3;  // Of the experts, that the cache has room for.

void play(const char* model, RoutingTrace::Shape shape) {
  using enum TracePlayer::Moves;
  for (const TracePlayer::Moves moves : {on_miss, after_steps}) {
    for (const double skew : {0.5, 1.0}) {
      RoutingTrace trace(shape, skew);
      TracePlayer player(trace, kShare, moves);
      player.play(kTokens);
      const TracePlayer::Figures figures = player.take_figures();
      std::printf(R"({"memory": "%s", "model": "%s", "skew": %g, "cache": %g, "fixed": %g, "moves": %g})"
                  "\n",
                  moves == on_miss ? "host" : "GPU", model, skew, figures.hit_rate, figures.best_fixed_hit_rate,
                  figures.moves_per_use);
    }
  }
}

}  // namespace
}  // namespace quire::testing

int main() {
  quire::testing::play("GPT-OSS-20B", {.layers = 24, .experts = 32, .chosen = 4});
  quire::testing::play("Qwen3.6-35B-A3B", {.layers = 40, .experts = 256, .chosen = 8});
}
