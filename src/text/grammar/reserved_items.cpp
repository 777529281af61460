#include "text/grammar/reserved_items.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

/// What an item may be.
struct ItemChoices {
  std::vector<Shape> shapes;
  std::optional<std::map<std::string, const Json*>>
      few;  ///< By identity, if they are known to be fewer than the items.
};

ItemChoices item_choices(const Schemas& schemas, int least, ShapeReader& reader, std::deque<Json>& constants,
                         Allowance& allowance) {
  constexpr long double kMostTriedIntegers = 10'000;
  ItemChoices choices{reader.shapes(schemas)};
  std::map<std::string, const Json*> values;
  const auto is_few = [&] { return std::ssize(values) < least; };
  const auto add = [&](const Json& value) {
    allowance.spend(16);
    if (is_few()) values.emplace(identity_of(value, allowance), &value);
  };
  for (const Shape& shape : choices.shapes) {
    if (shape.values) {
      for (const Json* value : *shape.values) add(*value);
      continue;
    }
    const auto try_value = [&](Json value) {
      if (reader.admits(shape, value)) add(constants.emplace_back(std::move(value)));
    };
    if ((shape.types & ~(Shape::kNull | Shape::kBoolean | Shape::kInteger)) != 0) return choices;
    for (const Json& word : {Json(), Json(true), Json(false)}) try_value(word);
    if ((shape.types & Shape::kInteger) == 0) continue;
    const NumberRange range = reader.number_range(shape);
    if (range.high - range.low > kMostTriedIntegers || std::abs(range.low) > 1e18L) return choices;
    for (auto number = static_cast<std::int64_t>(range.low); number <= range.high && is_few(); ++number)
      try_value(number);
  }
  if (is_few()) choices.few = std::move(values);
  return choices;
}

/// Gives each position that has few values one of its own, by augmenting paths.
class ItemMatching {
 public:
  ItemMatching(const std::vector<const ItemChoices*>& positions, Allowance& allowance)
      : positions_(positions), allowance_(allowance), values_(positions.size()) {}

  bool run() {
    for (std::size_t at = 0; at < positions_.size(); ++at) {
      tried_.clear();
      if (positions_[at]->few && !place(at)) return false;
    }
    return true;
  }

  const std::string& value_at(std::size_t position) const { return *values_[position]; }

 private:
  static constexpr std::size_t kLongestPath = 1000;

  bool place(std::size_t position) {
    if (tried_.size() > kLongestPath) throw Exhausted();
    for (const bool may_displace : {false, true}) {
      for (const auto& [identity, value] : *positions_[position]->few) {
        allowance_.spend(1 + identity.size() / 16);
        const auto holder = holders_.find(identity);
        const bool is_free = holder == holders_.end();
        if (!is_free && !(may_displace && tried_.insert(holder->second).second && place(holder->second))) continue;
        holders_[identity] = position;
        values_[position] = &identity;
        return true;
      }
    }
    return false;
  }

  const std::vector<const ItemChoices*>& positions_;
  Allowance& allowance_;
  std::vector<const std::string*> values_;
  std::map<std::string_view, std::size_t> holders_;
  std::set<std::size_t> tried_;
};

}  // namespace

std::optional<std::vector<std::vector<const Json*>>> reserve_items(const std::vector<Schemas>& firsts,
                                                                   const Schemas& others, int least,
                                                                   ShapeReader& reader, std::deque<Json>& constants,
                                                                   Allowance& allowance) {
  std::vector<std::vector<const Json*>> reserved;
  if (least < 2) return reserved;
  allowance.spend(8 * static_cast<std::size_t>(least));
  std::deque<ItemChoices> kinds;
  std::vector<const ItemChoices*> positions;
  for (int at = 0; at < least; ++at) {
    if (at <= std::ssize(firsts)) {
      kinds.push_back(item_choices(at < std::ssize(firsts) ? firsts[at] : others, least, reader, constants, allowance));
    }
    positions.push_back(&kinds.back());
  }
  if (firsts.empty() && kinds.front().few) return std::nullopt;
  ItemMatching matching(positions, allowance);
  if (!matching.run()) return std::nullopt;

  // From the last position back: one is safe if it has more values left than earlier positions that could take one.
  std::map<std::string_view, const Json*> kept;
  for (int at = least - 1; at >= 0; --at) {
    allowance.spend(kept.size());
    if (!kept.empty()) reserved.resize(least);
    for (const auto& [identity, value] : kept) reserved[at].push_back(value);
    if (!positions[at]->few) continue;
    const auto& values = *positions[at]->few;
    const auto competes = [&](const ItemChoices* earlier) {
      return std::ranges::any_of(values, [&](const auto& value) {
        return std::ranges::any_of(earlier->shapes,
                                   [&](const Shape& shape) { return reader.admits(shape, *value.second); });
      });
    };
    const auto left = std::ranges::count_if(values, [&](const auto& value) { return !kept.contains(value.first); });
    if (left > std::count_if(positions.begin(), positions.begin() + at, competes)) continue;
    kept.emplace(matching.value_at(at), values.at(matching.value_at(at)));
  }
  return reserved;
}

}  // namespace quire::grammar
