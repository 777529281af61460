#include "backend/cpu/attention.h"

#include <limits>

namespace quire::cpu {
namespace {

constexpr std::size_t kPiecePartialBytes = std::size_t{32} << 20;

/// With this many tasks for each thread, the last one to finish keeps the others waiting only briefly.
constexpr int kBalancedTasks = 8;

TokenRange hull(TokenRange one, TokenRange other) {
  if (one.empty() || other.empty()) return one.empty() ? other : one;
  return {std::min(one.begin, other.begin), std::max(one.end, other.end)};
}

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

  int sharing() const { return sharing_; }
  int kv_heads() const { return group_.kv_heads; }

  /// The last page of an entry's first segment, if all its tokens see that; or null. Entries with the same one share
  /// it.
  const std::byte* opening(const BatchEntry& entry) const {
    if (entry.tokens.begin < TokenIndex(kSegmentTokens)) return nullptr;
    if (span_of(entry).recent(entry.tokens.end - 1).begin > TokenIndex(0)) return nullptr;
    return owner_.pool_.page(entry.slot, layer_, kSegmentPages - 1);
  }

  TokenRange seen_by_any(std::span<const Query> queries, bool pinned) const {
    TokenRange any;
    for (const Query& query : queries) any = hull(any, visible(query, pinned));
    return any;
  }

  static int segments(const Task& task) { return segments_of(task.pinned) + segments_of(task.recent); }

  void compute(const Task& task, int segment, Scratch& scratch, float* partials) const {
    const bool pinned = segment < segments_of(task.pinned);
    const int number = pinned ? segment : segment - segments_of(task.pinned);
    const TokenIndex start(((pinned ? task.pinned : task.recent).begin.value() / kSegmentTokens + number) *
                           kSegmentTokens);
    prepare(task, pinned, scratch);

    // An entry's queries join the pass of those before them, if its pages here are the same.
    SegmentJob job{.format = group_.format,
                   .query = scratch.queries.data(),
                   .scratch = scratch.segment.data(),
                   .partials = partials};
    for (std::span<const Query> rest = task.queries; !rest.empty();) {
      const BatchEntry* entry = rest.front().entry;
      const std::span<const Query> own(
          rest.begin(), std::ranges::find_if(rest, [&](const Query& query) { return query.entry != entry; }));
      const TokenRange keys = seen_by_any(own, pinned);
      const Tiles tiles = tiles_of(*entry, task.kv_head, keys, start);
      if (job.queries > 0 && tiles != job.tiles) {
        owner_.kernels_.attend_segment(job);
        job.query += job.queries * group_.format.dims();
        job.partials += std::exchange(job.queries, 0) * stride();
      }
      job.tiles = tiles;
      job.next_tiles = tiles_of(*entry, task.kv_head, keys, start + kSegmentTokens);
      for (const Query& query : own) {
        const TokenRange seen = visible(query, pinned);
        job.visible[job.queries++] = {std::max(seen.begin - start, 0), std::min(seen.end - start, kSegmentTokens)};
      }
      rest = rest.subspan(own.size());
    }
    owner_.kernels_.attend_segment(job);
  }

  /// Merges the partials that `partials_of(segment)` gives, and writes the task's outputs.
  template <typename PartialsOf>
  void finish(const Task& task, const PartialsOf& partials_of, float* totals, const Rows& out) const {
    const int dims = group_.format.dims();
    const int queries = static_cast<int>(task.queries.size());
    for (int query = 0; query < queries; ++query) {
      float* total = totals + query * stride();
      std::fill_n(total, dims, 0.0F);
      total[dims] = inputs_.sinks ? inputs_.sinks[head(task, query)] : std::numeric_limits<float>::lowest();
      total[dims + 1] = inputs_.sinks ? 1 : 0;
    }
    for (int segment = 0, count = segments(task); segment < count; ++segment) {
      const float* partials = partials_of(segment);
      for (int query = 0; query < queries; ++query) {
        owner_.kernels_.merge_partial(partials + query * stride(), dims, totals + query * stride());
      }
    }
    for (int query = 0; query < queries; ++query) {
      owner_.kernels_.finish_query(group_.format, totals + query * stride(), locate(out, task, query));
    }
  }

 private:
  using Tiles = decltype(SegmentJob::tiles);

  static int segments_of(TokenRange range) {
    return range.empty() ? 0 : divide_up(range.end.value(), kSegmentTokens) - range.begin.value() / kSegmentTokens;
  }

  AttentionSpan span_of(const BatchEntry& entry) const { return group_.attention_span.with_keep(entry.keep); }

  int head(const Task& task, int query) const { return task.kv_head * sharing_ + task.queries[query].head; }

  float* locate(const Rows& rows, const Task& task, int query) const {
    const Query& located = task.queries[query];
    return rows[located.entry->first_row + located.token] + head(task, query) * group_.format.head_dim;
  }

  TokenRange visible(const Query& query, bool pinned) const {
    const TokenIndex index = query.entry->tokens.begin + query.token;
    if (pinned) return span_of(*query.entry).pinned(index);
    const int row = query.entry->first_row + query.token;
    if (!inputs_.windows.empty()) return inputs_.windows[row];
    if (inputs_.all_see) return *inputs_.all_see;
    const TokenRange recent = span_of(*query.entry).recent(index);
    return {recent.begin, group_.bidirectional ? batch_.horizons[row] : recent.end};
  }

  void prepare(const Task& task, bool pinned, Scratch& scratch) const {
    if (std::exchange(scratch.prepared, {&task, pinned}) == std::pair(&task, pinned)) return;
    for (int query = 0; query < std::ssize(task.queries); ++query) {
      owner_.kernels_.prepare_query(group_.format,
                                    locate(pinned ? inputs_.pinned_queries : inputs_.queries, task, query),
                                    inputs_.scale, &scratch.queries[query * group_.format.dims()]);
    }
  }

  /// Of the segment at `start`, those that hold some of `keys`.
  Tiles tiles_of(const BatchEntry& entry, int kv_head, TokenRange keys, TokenIndex start) const {
    Tiles tiles{};
    if (keys.empty()) return tiles;
    const int end = std::min(pages_before(keys.end), page_of(start) + kSegmentPages);
    for (int page = page_of(std::max(keys.begin, start)); page < end; ++page) {
      tiles[page - page_of(start)] = owner_.tile(entry.slot, layer_, page, kv_head);
    }
    return tiles;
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

std::byte* Attention::tile(SequenceSlot slot, int layer, int page, int kv_head) const {
  return pool_.page(slot, layer, page) + kv_head * pool_.group(layer).format.tile_bytes();
}

void Attention::store(const RowToken& token, int layer, const float* keys, const float* values) const {
  const KvGroup& group = pool_.group(layer);
  for (int kv_head = 0; kv_head < group.kv_heads; ++kv_head) {
    const int column = kv_head * group.format.head_dim;
    kernels_.store_kv(group.format, keys + column, values + column, slot_of(token.index),
                      tile(token.entry.slot, layer, page_of(token.index), kv_head));
  }
}

void Attention::list_tasks(const Batch& batch, const Layer& layer) {
  entries_.clear();
  queries_.clear();
  tasks_.clear();
  for (const BatchEntry& entry : batch.entries) entries_.emplace_back(layer.opening(entry), &entry);
  std::ranges::sort(entries_);
  for (const auto& [opening, entry] : entries_) {
    for (int token = 0; token < entry->tokens.size(); ++token) {
      for (int head = 0; head < layer.sharing(); ++head) queries_.push_back({entry, token, head});
    }
  }

  std::span<const Query> rest = queries_;
  std::size_t together = 0;
  for (std::size_t at = 0; at < entries_.size(); ++at) {
    const auto& [opening, entry] = entries_[at];
    together += entry->tokens.size() * layer.sharing();
    if (opening != nullptr && at + 1 < entries_.size() && entries_[at + 1].first == opening) continue;
    for (int kv_head = 0; kv_head < layer.kv_heads(); ++kv_head) {
      for (std::size_t first = 0; first < together; first += kSegmentQueries) {
        const std::span<const Query> some =
            rest.subspan(first, std::min<std::size_t>(kSegmentQueries, together - first));
        tasks_.push_back({some, kv_head, layer.seen_by_any(some, true), layer.seen_by_any(some, false)});
      }
    }
    rest = rest.subspan(std::exchange(together, 0));
  }
}

bool Attention::split(const Layer& layer) {
  if (threads_.size() == 1 || std::ssize(tasks_) >= kBalancedTasks * threads_.size()) return false;
  pieces_.clear();
  std::size_t floats = 0;
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    const int segments = Layer::segments(tasks_[task]);
    tasks_[task].first_partial = floats;
    floats += segments * tasks_[task].queries.size() * layer.stride();
    if (floats * sizeof(float) > kPiecePartialBytes) return false;
    for (int segment = 0; segment < segments; ++segment) pieces_.push_back({task, segment});
  }
  return pieces_.size() > tasks_.size();
}

void Attention::attend(const Batch& batch, int layer_index, const Inputs& inputs, const Rows& out) {
  const Layer layer(*this, batch, layer_index, inputs);
  list_tasks(batch, layer);
  for (Scratch& scratch : scratch_) scratch.prepared = {};
  const auto piece_partials = [&](const Task& task, int segment) {
    return piece_partials_.as<float>() + task.first_partial + segment * task.queries.size() * layer.stride();
  };

  const bool in_pieces = split(layer);
  if (in_pieces) {
    threads_.run(static_cast<int>(pieces_.size()), [&](int piece, int thread) {
      const auto [task, segment] = pieces_[piece];
      layer.compute(tasks_[task], segment, scratch_[thread], piece_partials(tasks_[task], segment));
    });
  }
  threads_.run(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    Scratch& scratch = scratch_[thread];
    const auto partials_of = [&](int segment) {
      if (in_pieces) return piece_partials(task, segment);
      layer.compute(task, segment, scratch, scratch.partials.data());
      return scratch.partials.data();
    };
    layer.finish(task, partials_of, scratch.totals.data(), out);
  });
}

}  // namespace quire::cpu
