#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/cpu/pool.h"
#include "backend/cpu/rows.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "spec/step.h"

namespace quire::cpu {

/// Paged attention over a ragged batch, shared among the threads.
class Attention {
 public:
  struct Inputs {
    Rows queries;
    Rows pinned_queries;
    float scale = 1;
    const float* sinks = nullptr;

    /// In place of the layer's attention span: the keys that each row sees, or else those that all see.
    std::span<const TokenRange> windows;
    std::optional<TokenRange> all_see;
  };

  Attention(const Kernels& kernels, ThreadPool& threads, const Pool& pool);

  void store(const RowToken& token, int layer, const float* keys, const float* values) const;
  void attend(const Batch& batch, int layer, const Inputs& inputs, const Rows& out);

 private:
  class Layer;

  /// One token's query, for one head of a KV head's group.
  struct Query {
    const BatchEntry* entry = nullptr;
    int token = 0;
    int head = 0;
  };

  /// Queries that share passes over one KV head: those of one entry, or of entries that start with the same pages.
  struct Task {
    std::span<const Query> queries;
    int kv_head = 0;
    TokenRange pinned;  ///< The keys that any of them sees.
    TokenRange recent;
    std::size_t first_partial = 0;  ///< Floats into `piece_partials_`.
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

  std::byte* tile(SequenceSlot slot, int layer, int page, int kv_head) const;

  void list_tasks(const Batch& batch, const Layer& layer);

  /// Lists the pieces, unless the tasks are many enough to balance as they are or their partials would not fit.
  bool split(const Layer& layer);

  const Kernels& kernels_;
  ThreadPool& threads_;
  const Pool& pool_;
  std::vector<Scratch> scratch_;                                         ///< [threads]
  std::vector<std::pair<const std::byte*, const BatchEntry*>> entries_;  ///< Each after its `opening`.
  std::vector<Query> queries_;
  std::vector<Task> tasks_;
  std::vector<Piece> pieces_;
  Mapping piece_partials_;
};

}  // namespace quire::cpu
