#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "backend/expert_cache.h"
#include "engine/simulation/dice.h"

namespace quire::testing {

/// A model's routers. A layer's nth most popular expert is drawn with a weight of n^-skew, and no token draws one
/// twice. The topic says which expert that is.
class RoutingTrace {
 public:
  struct Shape {
    int layers = 1;
    int experts = 1;  ///< Of a layer.
    int chosen = 1;   ///< By a token in a layer.
  };

  RoutingTrace(Shape shape, double skew, std::uint64_t seed = 1)
      : shape_(shape), dice_(seed), by_popularity_(shape.layers, std::vector<int>(shape.experts)) {
    double total = 0;
    for (int place = 1; place <= shape.experts; ++place) totals_.push_back(total += std::pow(place, -skew));
    for (std::vector<int>& layer : by_popularity_) std::iota(layer.begin(), layer.end(), 0);
    change_topic();
  }

  const Shape& shape() const { return shape_; }

  void change_topic() {
    for (std::vector<int>& layer : by_popularity_) {
      for (std::size_t left = layer.size(); left > 1; --left) std::swap(layer[left - 1], layer[dice_.below(left)]);
    }
  }

  /// Two experts of each layer change places.
  void drift() {
    for (std::vector<int>& layer : by_popularity_) {
      int& one = layer[dice_.below(layer.size())];
      std::swap(one, layer[dice_.below(layer.size())]);
    }
  }

  /// For each expert of a layer, how many of a step's tokens choose it.
  std::vector<int> route(int layer, int tokens) {
    std::vector<int> counts(shape_.experts);
    std::vector<int> chosen;
    for (int token = 0; token < tokens; ++token) {
      for (chosen.clear(); std::ssize(chosen) < shape_.chosen;) {
        const double drawn = totals_.back() * static_cast<double>(dice_.next() >> 11) * 0x1p-53;
        const int expert = by_popularity_[layer][std::ranges::lower_bound(totals_, drawn) - totals_.begin()];
        if (std::ranges::count(chosen, expert) == 0) chosen.push_back(expert);
      }
      for (const int expert : chosen) ++counts[expert];
    }
    return counts;
  }

 private:
  Shape shape_;
  Dice dice_;
  std::vector<double> totals_;                   ///< Of the weights up to each place.
  std::vector<std::vector<int>> by_popularity_;  ///< [layers][places]
};

/// Plays a trace to an ExpertCache, which starts full of experts that were chosen blindly.
class TracePlayer {
 public:
  enum class Moves {
    on_miss,      ///< As in the host's memory: an expert that has been read may be kept.
    after_steps,  ///< As on a GPU.
  };

  struct Figures {
    double hit_rate = 0;
    double best_fixed_hit_rate = 0;  ///< Of the experts that turned out to be the most used.
    double moves_per_use = 0;
  };

  /// The cache has room for `share` of the experts.
  TracePlayer(RoutingTrace& trace, double share, Moves moves = Moves::on_miss)
      : trace_(trace),
        when_(moves),
        uses_(static_cast<std::size_t>(trace.shape().layers) * trace.shape().experts),
        cache_(static_cast<int>(uses_.size()), static_cast<int>(share * static_cast<double>(uses_.size()))) {
    while (cache_.free_slots() > 0) cache_.finish(*cache_.begin_best_move());
  }

  const ExpertCache& cache() const { return cache_; }

  void play(int steps, int tokens = 1) {
    for (int step = 0; step < steps; ++step) {
      for (int layer = 0; layer < trace_.shape().layers; ++layer) play_layer(layer, tokens);
      while (when_ == Moves::after_steps && complete(cache_.begin_best_move())) {
      }
    }
  }

  /// Since the last call.
  Figures take_figures() {
    std::ranges::sort(uses_, std::greater());
    const double all = std::accumulate(uses_.begin(), uses_.end(), 0.0);
    const double best = std::accumulate(uses_.begin(), uses_.begin() + cache_.slots(), 0.0);
    std::ranges::fill(uses_, 0);
    return {std::exchange(hits_, 0) / all, best / all, std::exchange(moves_, 0) / all};
  }

 private:
  void play_layer(int layer, int tokens) {
    std::vector<int> missed;
    int expert = layer * trace_.shape().experts;
    for (const int count : trace_.route(layer, tokens)) {
      if (count > 0) {
        cache_.use(expert, count);
        ++uses_[expert];
        if (cache_.slot_of(expert)) {
          ++hits_;
        } else if (when_ == Moves::on_miss) {
          missed.push_back(expert);
        }
      }
      ++expert;
    }
    for (const int absent : missed) complete(cache_.begin_move(absent));
    cache_.release();
  }

  bool complete(const std::optional<ExpertCache::Move>& move) {
    if (!move) return false;
    cache_.finish(*move);
    ++moves_;
    return true;
  }

  RoutingTrace& trace_;
  Moves when_;
  std::vector<int> uses_;  ///< [experts]
  ExpertCache cache_;
  int hits_ = 0;
  int moves_ = 0;
};

}  // namespace quire::testing
