#include "kv_transfer/tiers/search.h"

#include <algorithm>

namespace quire::tiers {
namespace {

/// A record may end at any token, so points are tried one by one, from the last. Past the longest interval between
/// checkpoints, only the ends of pages are.
constexpr int kMostPointsWithinPages = 8192;
constexpr std::size_t kFirstPoints = 32;
constexpr std::size_t kMostPointsAtOnce = 1024;

class Search {
 public:
  Search(const KeyChain& chain, const KvLayout& layout, TokenRange lacking, const Probe& probe)
      : chain_(chain), layout_(layout), lacking_(lacking), probe_(probe) {}

  SearchResult run() && {
    find_whole_pages();
    result_.end = lacking_.end;
    for (std::size_t count = kFirstPoints; result_.end > lacking_.begin;
         count = std::min(4 * count, kMostPointsAtOnce)) {
      const std::vector<TokenIndex> points = next_points(count);
      look_for(parts_lacking_at(points));
      const auto best =
          std::ranges::find_if(points, [&](TokenIndex point) { return parts_lacking_at({point}).empty(); });
      if (best == points.end()) continue;
      result_.end = *best;
      break;
    }
    return std::move(result_);
  }

 private:
  using Part = std::pair<int, TokenIndex>;

  int groups() const { return static_cast<int>(layout_.groups.size()); }

  void look_for(const std::vector<Part>& parts) {
    if (parts.empty()) return;
    std::vector<Key> keys;
    keys.reserve(parts.size());
    for (const auto& [group, end] : parts) keys.push_back(chain_.key(group, end));
    const std::vector<std::optional<int>> sources = probe_(keys);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (const std::optional<int> source = sources[part])
        result_.places[parts[part]] = {keys[part], parts[part].second, *source};
    }
  }

  void find_whole_pages() {
    const int first = page_of(lacking_.begin);
    const int last = std::min(pages_before(lacking_.end), page_of(chain_.end()));
    std::vector<Part> parts;
    for (int page = first; page < last; ++page) {
      for (int group = 0; group < groups(); ++group) parts.emplace_back(group, end_of_page(page));
    }
    look_for(parts);
    for (int group = 0; group < groups(); ++group) {
      std::vector<int>& absent = absent_before_.emplace_back(first + 1);
      for (int page = first; page < last; ++page) {
        absent.push_back(absent.back() + (result_.places.contains({group, end_of_page(page)}) ? 0 : 1));
      }
    }
  }

  bool has_whole_pages_for(TokenIndex point) const {
    for (int group = 0; group < groups(); ++group) {
      const PageSpan span = layout_.groups[group].attention_span.with_keep(chain_.keep()).pages_for(point);
      const std::vector<int>& absent = absent_before_[group];
      if (absent[span.pinned] > 0 || absent[page_of(point)] > absent[span.first]) return false;
    }
    return true;
  }

  /// Takes points off the end of what is left to try. It stops at one that is sure to serve.
  std::vector<TokenIndex> next_points(std::size_t count) {
    std::vector<TokenIndex> points;
    while (points.size() < count && result_.end > lacking_.begin) {
      const TokenIndex point = std::exchange(result_.end, result_.end - 1);
      if ((slot_of(point) != Slot(0) && tried_ > kMostPointsWithinPages) || !has_whole_pages_for(point)) continue;
      ++tried_;
      points.push_back(point);
      if (parts_lacking_at({point}).empty()) break;
    }
    return points;
  }

  /// The partial pages and states that have not been found.
  std::vector<Part> parts_lacking_at(const std::vector<TokenIndex>& points) const {
    std::vector<Part> parts;
    for (const TokenIndex point : points) {
      const int end = groups() + (layout_.state_blocks > 0 ? 1 : 0);
      for (int group = slot_of(point) == Slot(0) ? groups() : 0; group < end; ++group) {
        if (result_.place_of(layout_, group, point) == nullptr) parts.emplace_back(group, point);
      }
    }
    return parts;
  }

  const KeyChain& chain_;
  const KvLayout& layout_;
  TokenRange lacking_;
  const Probe& probe_;
  SearchResult result_;
  std::vector<std::vector<int>> absent_before_;  ///< [groups][pages]: how many earlier pages cannot be had.
  int tried_ = 0;
};

}  // namespace

const SearchResult::Place* SearchResult::place_of(const KvLayout& layout, int group, TokenIndex part_end) const {
  auto found = places.find({group, part_end});
  if (found == places.end() && group < std::ssize(layout.groups)) {
    found = places.find({group, start_of_page(pages_before(part_end))});
  }
  return found == places.end() ? nullptr : &found->second;
}

SearchResult search(const KeyChain& chain, const KvLayout& layout, TokenRange lacking, const Probe& probe) {
  return Search(chain, layout, lacking, probe).run();
}

}  // namespace quire::tiers
