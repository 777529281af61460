#include "backend/cpu/latent_attention.h"

#include <functional>
#include <utility>

namespace quire::cpu {
namespace {

constexpr int kPiecesPerThread = 4;

/// Writes the places of the `count` highest scores, in order. Of equal scores, the earliest win.
void choose_highest(std::span<const float> scores, int count, std::vector<std::int32_t>& scratch, float* out) {
  const std::span<std::int32_t> ranking(at_least(scratch, scores.size()), scores.size());
  std::ranges::transform(scores, ranking.begin(), sort_key);
  std::ranges::nth_element(ranking, ranking.begin() + count - 1, std::greater());
  const std::int32_t lowest = ranking[count - 1];
  auto equals = std::ranges::count(ranking.first(count), lowest);
  for (int place = 0; place < std::ssize(scores); ++place) {
    const std::int32_t key = sort_key(scores[place]);
    if (key > lowest || (key == lowest && equals-- > 0)) std::memcpy(out++, &place, sizeof place);
  }
}

}  // namespace

/// The rows that one token reads: any pinned ones and then the recent ones, or the chosen among them. Each of the two
/// kinds is cut into segments from its own start, so the cuts depend on nothing but the token's index and its choice.
class LatentAttention::Sight {
 public:
  struct Segment {
    int first = 0;
    int count = 0;
    bool pinned = false;
  };

  Sight(const Batch& batch, int row, const AttentionSpan& attention_span, const std::optional<Rows>& chosen)
      : token_(batch, row),
        pinned_(attention_span.with_keep(token_.entry.keep).pinned(token_.index)),
        recent_(attention_span.with_keep(token_.entry.keep).recent(token_.index)),
        count_(pinned_.size() + recent_.size()),
        pinned_count_(pinned_.size()) {
    if (!chosen || count_ <= chosen->width) return;
    chosen_ = (*chosen)[row];
    count_ = chosen->width;
    pinned_count_ = 0;
    while (pinned_count_ < count_ && place(pinned_count_) < pinned_.size()) ++pinned_count_;
  }

  const BatchEntry& entry() const { return token_.entry; }
  int count() const { return count_; }
  int segments() const { return pinned_segments() + divide_up(count_ - pinned_count_, kSegmentRows); }

  Segment segment(int number) const {
    const bool pinned = number < pinned_segments();
    const int first = pinned ? number * kSegmentRows : pinned_count_ + (number - pinned_segments()) * kSegmentRows;
    return {first, std::min(kSegmentRows, (pinned ? pinned_count_ : count_) - first), pinned};
  }

  TokenIndex operator[](int number) const {
    const int at = place(number);
    return at < pinned_.size() ? pinned_.begin + at : recent_.begin + (at - pinned_.size());
  }

 private:
  int pinned_segments() const { return divide_up(pinned_count_, kSegmentRows); }

  int place(int number) const {
    if (chosen_ != nullptr) std::memcpy(&number, chosen_ + number, sizeof number);
    return number;
  }

  RowToken token_;
  TokenRange pinned_;
  TokenRange recent_;
  int count_;
  int pinned_count_;
  const float* chosen_ = nullptr;
};

/// One call of `choose` or `attend`.
class LatentAttention::Layer {
 public:
  Layer(LatentAttention& owner, const Batch& batch, int layer, const Queries& queries, std::optional<Rows> chosen)
      : owner_(owner),
        batch_(batch),
        layer_(layer),
        group_(owner.pool_.group(layer)),
        queries_(queries),
        chosen_(chosen),
        shape_{group_.rows, queries.rotary.width / group_.rows.key_only_dim} {
    for (Scratch& scratch : owner.scratch_) {
      at_least(scratch.queries, shape_.query_floats());
      at_least(scratch.segment, shape_.scratch_floats());
      scratch.prepared.reset();
    }
  }

  const RowsJob& shape() const { return shape_; }
  Sight sight(int row) const { return {batch_, row, group_.attention_span, chosen_}; }

  RowsJob job(int row, const Sight& sight, Sight::Segment segment, int thread) const {
    Scratch& scratch = owner_.scratch_[thread];
    if (const std::pair wanted(row, segment.pinned); std::exchange(scratch.prepared, wanted) != wanted) {
      const Rows& rotary = segment.pinned ? queries_.pinned_rotary : queries_.rotary;
      owner_.kernels_.prepare_row_queries(shape_, queries_.plain[row], rotary[row], queries_.scale,
                                          scratch.queries.data());
    }
    const std::byte* page = nullptr;
    for (int at = 0, number = -1; at < segment.count; ++at) {
      const TokenIndex index = sight[segment.first + at];
      if (page_of(index) != number) {
        number = page_of(index);
        page = owner_.pool_.page(sight.entry().slot, layer_, number);
      }
      scratch.rows[at] = page + slot_of(index).value() * shape_.format.row_bytes();
    }
    return {shape_.format, shape_.heads, scratch.queries.data(), std::span(scratch.rows).first(segment.count),
            scratch.segment.data()};
  }

 private:
  LatentAttention& owner_;
  const Batch& batch_;
  int layer_;
  const KvGroup& group_;
  const Queries& queries_;
  std::optional<Rows> chosen_;
  RowsJob shape_;
};

void LatentAttention::store(const Batch& batch, int layer, const Rows& plain, const Rows& rotary) {
  const RowFormat& format = pool_.group(layer).rows;
  threads_.for_each(rotary.count, 8, [&](int row) {
    const auto [entry, index] = RowToken(batch, row);
    kernels_.store_row(format, plain[row], rotary[row],
                       pool_.page(entry.slot, layer, page_of(index)) + slot_of(index).value() * format.row_bytes());
  });
}

void LatentAttention::choose(const Batch& batch, int layer_index, const Queries& queries, const Rows& weights,
                             const Rows& chosen) {
  const Layer layer(*this, batch, layer_index, queries, std::nullopt);
  const bool by_rows = chosen.count >= kPiecesPerThread * threads_.size();
  const auto choose_for = [&](int row, int own_thread) {
    const Sight sight = layer.sight(row);
    if (sight.count() <= chosen.width) return;
    const std::span<float> scores(at_least(scratch_[own_thread].scores, sight.count()), sight.count());
    const auto score = [&](int number, int thread) {
      const Sight::Segment segment = sight.segment(number);
      kernels_.index_rows(layer.job(row, sight, segment, thread), weights[row], &scores[segment.first]);
    };
    for (int number = 0; by_rows && number < sight.segments(); ++number) score(number, own_thread);
    if (!by_rows) threads_.run(sight.segments(), score);
    choose_highest(scores, chosen.width, scratch_[own_thread].ranking, chosen[row]);
  };
  if (by_rows) return threads_.run(chosen.count, choose_for);
  for (int row = 0; row < chosen.count; ++row) choose_for(row, 0);
}

void LatentAttention::attend(const Batch& batch, int layer_index, const Queries& queries,
                             const std::optional<Rows>& chosen, const Rows& out) {
  const Layer layer(*this, batch, layer_index, queries, chosen);
  for (int row = 0; row < out.count; ++row) {
    for (int segment = 0, segments = layer.sight(row).segments(); segment < segments; ++segment) {
      pieces_.push_back({row, segment, segment + 1 == segments});
      if (std::ssize(pieces_) == kPiecesPerThread * threads_.size()) finish_pieces(layer, out);
    }
  }
  finish_pieces(layer, out);
}

void LatentAttention::finish_pieces(const Layer& layer, const Rows& out) {
  const RowsJob& shape = layer.shape();
  const std::size_t stride = shape.partial_floats();
  const Strided<float> partials{at_least(partials_, kPiecesPerThread * threads_.size() * shape.heads * stride),
                                shape.heads * stride};
  const Strided<float> totals{at_least(totals_, shape.heads * stride), stride};
  threads_.run(static_cast<int>(pieces_.size()), [&](int piece, int thread) {
    const int row = pieces_[piece].row;
    const Sight sight = layer.sight(row);
    kernels_.attend_rows(layer.job(row, sight, sight.segment(pieces_[piece].segment), thread), partials[piece]);
  });
  threads_.for_each(shape.heads, 4, [&](int head) {
    for (int number = 0; number < std::ssize(pieces_); ++number) {
      const Piece& piece = pieces_[number];
      const float* partial = partials[number] + head * stride;
      if (piece.segment == 0) {
        std::copy_n(partial, stride, totals[head]);
      } else {
        kernels_.merge_partial(partial, shape.format.value_dims(), totals[head]);
      }
      if (piece.last) kernels_.finish_row(shape.format, totals[head], out[piece.row] + head * shape.format.value_dim);
    }
  });
  pieces_.clear();
}

}  // namespace quire::cpu
