#include "backend/cpu/attention.h"

#include <limits>

namespace quire::cpu {
namespace {

constexpr std::size_t kPiecePartialBytes = std::size_t{4} << 20;

/// With this many tasks for each thread, the last one to finish keeps the others waiting only briefly.
constexpr int kBalancedTasks = 8;

}  // namespace

/// One call of `attend`. A task's segments are numbered from left to right: any pinned ones, then the recent ones.
class Attention::Layer {
 public:
  Layer(const Attention& owner, const Batch& batch, int layer, const Inputs& inputs)
      : owner_(owner),
        batch_(batch),
        layer_(layer),
        group_(owner.pool_.group(layer)),
        inputs_(inputs),
        sharing_(inputs.queries.width / group_.format.head_dim / group_.kv_heads) {}

  int stride() const { return partial_floats(group_.format); }

  void list_tasks(std::vector<Task>& tasks) const {
    tasks.clear();
    for (const BatchEntry& entry : batch_.entries) {
      const int queries = entry.tokens.size() * sharing_;
      for (int kv_head = 0; kv_head < group_.kv_heads; ++kv_head) {
        for (int first = 0; first < queries; first += kSegmentQueries) {
          tasks.push_back({&entry, kv_head, first, std::min(kSegmentQueries, queries - first)});
        }
      }
    }
  }

  int segments(const Task& task) const { return segments_of(keys(task, true)) + segments_of(keys(task, false)); }

  void compute(const Task& task, int segment, Scratch& scratch, float* partials) const {
    const int pinned_segments = segments_of(keys(task, true));
    const bool pinned = segment < pinned_segments;
    const int number = pinned ? segment : segment - pinned_segments;
    const TokenRange range = keys(task, pinned);
    const TokenIndex start((range.begin.value() / kSegmentTokens + number) * kSegmentTokens);

    SegmentJob job{.format = group_.format,
                   .queries = task.queries,
                   .query = scratch.queries.data(),
                   .scratch = scratch.segment.data(),
                   .partials = partials};
    for (int query = 0; query < task.queries; ++query) {
      const TokenRange seen = visible(task, query, pinned);
      job.visible[query] = {std::max(seen.begin - start, 0), std::min(seen.end - start, kSegmentTokens)};
      if (scratch.prepared == std::pair(&task, pinned)) continue;
      owner_.kernels_.prepare_query(group_.format,
                                    locate(pinned ? inputs_.pinned_queries : inputs_.queries, task, query),
                                    inputs_.scale, &scratch.queries[query * group_.format.dims()]);
    }
    scratch.prepared = {&task, pinned};
    const auto tile = [&](int page) -> const std::byte* {
      if (page < page_of(range.begin) || page >= pages_before(range.end)) return nullptr;
      return owner_.tile(batch_, *task.entry, layer_, page, task.kv_head);
    };
    for (int page = 0; page < kSegmentPages; ++page) {
      job.tiles[page] = tile(page_of(start) + page);
      job.next_tiles[page] = tile(page_of(start) + page + kSegmentPages);
    }
    owner_.kernels_.attend_segment(job);
  }

  /// Merges the partials that `partials_of(segment)` gives, and writes the task's outputs.
  template <typename PartialsOf>
  void finish(const Task& task, const PartialsOf& partials_of, float* totals, const Rows& out) const {
    const int dims = group_.format.dims();
    for (int query = 0; query < task.queries; ++query) {
      float* total = totals + query * stride();
      std::fill_n(total, dims, 0.0F);
      total[dims] = inputs_.sinks ? inputs_.sinks[head(task, query)] : std::numeric_limits<float>::lowest();
      total[dims + 1] = inputs_.sinks ? 1 : 0;
    }
    for (int segment = 0, count = segments(task); segment < count; ++segment) {
      const float* partials = partials_of(segment);
      for (int query = 0; query < task.queries; ++query) {
        owner_.kernels_.merge_partial(partials + query * stride(), dims, totals + query * stride());
      }
    }
    for (int query = 0; query < task.queries; ++query) {
      owner_.kernels_.finish_query(group_.format, totals + query * stride(), locate(out, task, query));
    }
  }

 private:
  static int segments_of(TokenRange range) {
    return range.empty() ? 0 : divide_up(range.end.value(), kSegmentTokens) - range.begin.value() / kSegmentTokens;
  }

  int token(const Task& task, int query) const { return (task.first_query + query) / sharing_; }
  int head(const Task& task, int query) const {
    return task.kv_head * sharing_ + (task.first_query + query) % sharing_;
  }

  float* locate(const Rows& rows, const Task& task, int query) const {
    return rows[task.entry->first_row + token(task, query)] + head(task, query) * group_.format.head_dim;
  }

  TokenRange visible(const Task& task, int query, bool pinned) const {
    if (inputs_.all_see && !pinned) return *inputs_.all_see;
    const TokenIndex index = task.entry->tokens.begin + token(task, query);
    return pinned ? group_.reach.pinned(index) : group_.reach.recent(index);
  }

  /// The pinned or recent keys that any query of the task sees.
  TokenRange keys(const Task& task, bool pinned) const {
    if (!pinned) return {visible(task, 0, false).begin, visible(task, task.queries - 1, false).end};
    const TokenIndex first = task.entry->tokens.begin + token(task, 0);
    const TokenIndex last = task.entry->tokens.begin + token(task, task.queries - 1);
    // Of the queries past the bound, the earliest sees the most.
    return group_.reach.pinned(std::clamp(TokenIndex(group_.reach.bound.size), first, last));
  }

  const Attention& owner_;
  const Batch& batch_;
  int layer_;
  const KvGroup& group_;
  const Inputs& inputs_;
  int sharing_;  ///< Query heads for each KV head.
};

Attention::Attention(const Kernels& kernels, ThreadPool& threads, const Pool& pool)
    : kernels_(kernels),
      threads_(threads),
      pool_(pool),
      scratch_(threads.size()),
      piece_partials_(Mapping::anonymous(kPiecePartialBytes)) {
  std::size_t segment_bytes = 0;
  int floats = 0;
  for (const KvGroup& group : pool.layout().groups) {
    if (group.kv_heads == 0) continue;
    segment_bytes = std::max(segment_bytes, segment_scratch_bytes(group.format));
    floats = std::max(floats, kSegmentQueries * partial_floats(group.format));
  }
  const std::vector<float> rows(floats);
  for (Scratch& scratch : scratch_) scratch = {Mapping::anonymous(segment_bytes), rows, {}, rows, rows};
}

std::byte* Attention::tile(const Batch& batch, const BatchEntry& entry, int layer, int page, int kv_head) const {
  return pool_.page(batch, entry, layer, page) + kv_head * pool_.group(layer).format.tile_bytes();
}

void Attention::store(const Batch& batch, int layer, const Rows& keys, const Rows& values) {
  const KvGroup& group = pool_.group(layer);
  threads_.for_each(keys.count, std::max(keys.grain() / 4, 1), [&](int row) {
    const auto [entry, index] = RowToken(batch, row);
    for (int kv_head = 0; kv_head < group.kv_heads; ++kv_head) {
      const int column = kv_head * group.format.head_dim;
      kernels_.store_kv(group.format, keys[row] + column, values[row] + column, slot_of(index),
                        tile(batch, entry, layer, page_of(index), kv_head));
    }
  });
}

bool Attention::split(const Layer& layer) {
  if (threads_.size() == 1 || std::ssize(tasks_) >= kBalancedTasks * threads_.size()) return false;
  const std::size_t room = kPiecePartialBytes / (kSegmentQueries * layer.stride() * sizeof(float));
  pieces_.clear();
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    const int segments = layer.segments(tasks_[task]);
    if (pieces_.size() + segments > room) return false;
    tasks_[task].first_piece = static_cast<int>(pieces_.size());
    for (int segment = 0; segment < segments; ++segment) pieces_.push_back({task, segment});
  }
  return pieces_.size() > tasks_.size();
}

void Attention::attend(const Batch& batch, int layer_index, const Inputs& inputs, const Rows& out) {
  const Layer layer(*this, batch, layer_index, inputs);
  layer.list_tasks(tasks_);
  for (Scratch& scratch : scratch_) scratch.prepared = {};
  const auto piece_partials = [&](std::size_t piece) {
    return piece_partials_.as<float>() + piece * kSegmentQueries * layer.stride();
  };

  const bool in_pieces = split(layer);
  if (in_pieces) {
    threads_.run(static_cast<int>(pieces_.size()), [&](int piece, int thread) {
      layer.compute(tasks_[pieces_[piece].task], pieces_[piece].segment, scratch_[thread], piece_partials(piece));
    });
  }
  threads_.run(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    Scratch& scratch = scratch_[thread];
    const auto partials_of = [&](int segment) {
      if (in_pieces) return piece_partials(task.first_piece + segment);
      layer.compute(task, segment, scratch, scratch.partials.data());
      return scratch.partials.data();
    };
    layer.finish(task, partials_of, scratch.totals.data(), out);
  });
}

}  // namespace quire::cpu
