#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pool.h"
#include "backend/cpu/rows.h"
#include "base/memory.h"
#include "base/step.h"
#include "base/thread_pool.h"

namespace quire::cpu {

/// Paged attention over a ragged batch, shared among the threads.
class Attention {
 public:
  struct Inputs {
    Rows queries;
    Rows pinned_queries;
    float scale = 1;
    const float* sinks = nullptr;
    std::optional<TokenRange> all_see;  ///< In place of the layer's reach.
  };

  Attention(const Kernels& kernels, ThreadPool& threads, const Pool& pool);

  void store(const Batch& batch, int layer, const Rows& keys, const Rows& values);
  void attend(const Batch& batch, int layer, const Inputs& inputs, const Rows& out);

 private:
  class Layer;

  /// Queries of one entry that share passes over one KV head. They are counted by token, then by head within the KV
  /// head's group.
  struct Task {
    const BatchEntry* entry = nullptr;
    int kv_head = 0;
    int first_query = 0;
    int queries = 0;
    int first_piece = 0;
  };

  /// One segment of one task, when a task's segments go to different threads.
  struct Piece {
    int task = 0;
    int segment = 0;
  };

  struct alignas(128) Scratch {
    Mapping segment;
    std::vector<float> queries;
    std::pair<const Task*, bool> prepared;  ///< The task whose queries those are, and whether its pinned ones.
    std::vector<float> partials;
    std::vector<float> totals;
  };

  std::byte* tile(const Batch& batch, const BatchEntry& entry, int layer, int page, int kv_head) const;

  /// Lists the pieces, unless the tasks are many enough to balance as they are or their partials would not fit.
  bool split(const Layer& layer);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const Pool& pool_;
  std::vector<Scratch> scratch_;  ///< [threads]
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;
  Mapping piece_partials_;
};

}  // namespace quire::cpu
