#include "backend/cpu/adapters.h"

#include <algorithm>
#include <tuple>

#include "backend/low_rank.h"

namespace quire::cpu {

void Adapters::group_rows(const Batch& batch) {
  entries_.clear();
  rows_.clear();
  groups_.clear();
  int adapted = 0;
  for (const BatchEntry& entry : batch.entries) {
    if (entry.adapter == kNoAdapter) continue;
    entries_.push_back(&entry);
    adapted += entry.tokens.size();
  }
  std::ranges::sort(entries_, {}, [](const BatchEntry* entry) { return std::tuple(entry->adapter, entry->first_row); });

  // Every thread gets a group, if there are rows enough.
  constexpr int kMostGroupRows = 32;
  const std::size_t most = std::clamp(divide_up(adapted, threads_.size()), 1, kMostGroupRows);
  for (const BatchEntry* entry : entries_) {
    for (int at = 0; at < entry->tokens.size(); ++at) {
      if (groups_.empty() || groups_.back().adapter != entry->adapter || groups_.back().count == most) {
        groups_.push_back({entry->adapter, rows_.size()});
      }
      rows_.push_back(entry->first_row + at);
      ++groups_.back().count;
    }
  }
}

void Adapters::run(std::span<const Update> updates) {
  threads_.for_each(static_cast<int>(groups_.size()), 1, [&](int task) {
    const Group& group = groups_[task];
    for (const auto& [weights, in, out] : updates) {
      const LowRankHeader header = low_rank_header(weights, group.adapter);
      kernels_.add_low_rank({.rows = std::span(rows_).subspan(group.first, group.count),
                             .in = in.data,
                             .in_stride = in.stride,
                             .inputs = in.width,
                             .weights = std::as_bytes(weights.subspan(header.first_word)).data(),
                             .rank = header.rank,
                             .scale = header.scale,
                             .out = out.data,
                             .out_stride = out.stride,
                             .outputs = out.width});
    }
  });
}

}  // namespace quire::cpu
