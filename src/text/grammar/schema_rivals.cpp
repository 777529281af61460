// The part of ShapeReader that keeps a shape apart from the schemas that `not` and `oneOf` forbid it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>

#include "text/grammar/schema_shapes.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kFewestIndexedRivals = 16;

/// For all comparisons of one shape with one rival, whose number is quadratic where no index helps.
constexpr std::size_t kStepsToCompareRivals = 8'000'000;

constexpr unsigned kAnyNumber = Shape::kInteger | Shape::kFraction;

/// The shape of a rival's objects. Null if it has none, or more than one, or lists them.
const Shape* only_object_shape(const std::vector<Shape>& shapes) {
  const auto has_objects = [](const Shape& shape) { return (shape.types & Shape::kObject) != 0; };
  const auto found = std::ranges::find_if(shapes, has_objects);
  return std::ranges::count_if(shapes, has_objects) == 1 && !found->values ? &*found : nullptr;
}

}  // namespace

void ShapeReader::Rivals::Index::add(int rival, const std::optional<std::vector<std::string>>& names) {
  if (!names) return others.push_back(rival);
  for (const std::string& name : *names) listed[name].push_back(rival);
}

std::vector<int> ShapeReader::Rivals::Index::find(const std::vector<std::string>& names) const {
  std::vector<int> found = others;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    const auto entry = listed.find(name);
    if (entry != listed.end()) found.insert(found.end(), entry->second.begin(), entry->second.end());
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

void ShapeReader::keep_from_rivals(Shape& written, const Shape::Rival& rival) {
  const std::string_view keyword = rival.chosen ? "oneOf" : "not";
  const Rivals& rivals = rivals_in(*document_.member(*rival.owner, keyword));

  const unsigned own = rival.chosen ? rivals.free_types[*rival.chosen] : 0;
  unsigned taken = rivals.free_in_two | (rivals.free_in_one & ~own);
  // No routine reads fractions alone.
  if (!written.values && (written.types & ~taken & Shape::kFraction) != 0) taken &= ~kAnyNumber;
  written.types &= ~taken;
  if (written.values) {
    std::erase_if(*written.values, [&](const Json* value) { return (Shape::type_of(*value) & taken) != 0; });
  }
  if (written.types == 0) return;
  if (steps_comparing_ > kStepsToCompareRivals) {
    return document_.cannot_enforce(*rival.owner, keyword, "it has too many cases that no one key tells apart");
  }

  for (const int other : possible_rivals(written, rivals)) {
    if (other == rival.chosen) continue;
    const std::size_t left = allowance_.left();
    const std::vector<Shape>& shapes = rivals.shapes[other];
    allowance_.spend(1 + shapes.size());
    const bool is_apart =
        written.values ? keep_values_apart(written, *rivals.schemas[other], shapes)
                       : std::ranges::all_of(shapes, [&](const Shape& each) { return keep_apart(written, each); });
    steps_comparing_ += left - allowance_.left();
    if (is_apart) continue;
    document_.cannot_enforce(
        *rival.owner, keyword,
        "no type, value, range or key tells the values that it allows from those that it does not");
  }
}

const ShapeReader::Rivals& ShapeReader::rivals_in(const Json& operand) {
  const auto [entry, is_new] = rivals_.try_emplace(&operand);
  Rivals& rivals = entry->second;
  if (!is_new) return rivals;
  allowance_.spend(sizeof(Rivals) / 8);
  if (!operand.is_array()) rivals.schemas.push_back(&operand);
  for (std::size_t at = 0; operand.is_array() && at < operand.size(); ++at) rivals.schemas.push_back(&operand[at]);
  for (const Json* schema : rivals.schemas) {
    allowance_.spend(sizeof(Shape) / 8);
    unsigned types = 0;
    for (const Shape& shape : rivals.shapes.emplace_back(expand({schema}))) types |= shape.types & shape.free_types;
    rivals.free_types.push_back(types);
    rivals.free_in_two |= rivals.free_in_one & types;
    rivals.free_in_one |= types;
  }
  if (rivals.schemas.size() >= kFewestIndexedRivals) index_rivals(rivals);
  return rivals;
}

/// Those of the shapes' values, if all of them list theirs.
std::optional<std::vector<std::string>> ShapeReader::identities(std::span<const Shape> shapes) {
  std::vector<std::string> all;
  for (const Shape& shape : shapes) {
    if (!shape.values) return std::nullopt;
    allowance_.spend(12 * shape.values->size());
    for (const Json* value : *shape.values) all.push_back(identity_of(*value, allowance_));
  }
  return all;
}

/// The key that has the most different constants in a sample of the rivals.
std::optional<std::string_view> ShapeReader::find_discriminator(const Rivals& rivals) {
  std::map<std::string_view, std::set<std::vector<std::string>>> constants;
  for (std::size_t sample = 0; sample < kFewestIndexedRivals; ++sample) {
    const Shape* object = only_object_shape(rivals.shapes[sample * rivals.shapes.size() / kFewestIndexedRivals]);
    if (object == nullptr) continue;
    for (const std::string_view key : named_keys(*object)) {
      if (auto values = identities(expand(member_schemas(*object, key)))) constants[key].insert(std::move(*values));
    }
  }
  const auto best = std::ranges::max_element(constants, {}, [](const auto& each) { return each.second.size(); });
  return best != constants.end() && best->second.size() > 1 ? std::optional(best->first) : std::nullopt;
}

void ShapeReader::index_rivals(Rivals& rivals) {
  rivals.discriminator = find_discriminator(rivals);
  std::map<std::string_view, int> requirers;
  for (const std::vector<Shape>& shapes : rivals.shapes) {
    const Shape* object = only_object_shape(shapes);
    if (object == nullptr) continue;
    for (const std::string_view key : required_keys(*object)) ++requirers[key];
  }
  for (int rival = 0; rival < std::ssize(rivals.shapes); ++rival) {
    const std::vector<Shape>& shapes = rivals.shapes[rival];
    rivals.by_value.add(rival, identities(shapes));
    if (std::ranges::none_of(shapes, [](const Shape& shape) { return (shape.types & Shape::kObject) != 0; })) continue;

    const Shape* object = only_object_shape(shapes);
    std::optional<std::vector<std::string>> values;
    if (object != nullptr && rivals.discriminator) {
      values = identities(expand(member_schemas(*object, *rivals.discriminator)));
    }
    rivals.by_discriminator.add(rival, values);

    const std::set<std::string_view> keys = object != nullptr ? required_keys(*object) : std::set<std::string_view>();
    const auto rarest = std::ranges::min_element(keys, {}, [&](std::string_view key) { return requirers[key]; });
    rivals.by_required_key.add(rival, keys.empty() ? std::nullopt : std::optional(std::vector{std::string(*rarest)}));
  }
}

/// It may make the discriminator a tag.
std::vector<int> ShapeReader::possible_rivals(Shape& written, const Rivals& rivals) {
  const bool is_indexed = rivals.schemas.size() >= kFewestIndexedRivals;
  if (is_indexed && written.values) return rivals.by_value.find(*identities({&written, 1}));
  if (is_indexed && written.types == Shape::kObject) {
    const std::vector<std::string_view> keys = named_keys(written);
    if (rivals.discriminator && std::ranges::find(keys, *rivals.discriminator) != keys.end()) {
      const auto values = identities(expand(member_schemas(written, *rivals.discriminator)));
      if (values && !values->empty()) {
        written.tags.insert(*rivals.discriminator);
        return rivals.by_discriminator.find(*values);
      }
    }
    if (has_only_named_keys(written))
      return rivals.by_required_key.find(std::vector<std::string>(keys.begin(), keys.end()));
  }
  std::vector<int> all(rivals.schemas.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// Drops the values that satisfy the rival, and says whether that was clear for all.
bool ShapeReader::keep_values_apart(Shape& written, const Json& rival, const std::vector<Shape>& shapes) {
  bool is_clear = true;
  std::erase_if(*written.values, [&](const Json* value) {
    if (std::ranges::none_of(shapes, [&](const Shape& shape) { return may_admit(shape, *value); })) return false;
    const Verdict::Kind verdict = document_.judge(rival, *value);
    is_clear = is_clear && verdict != Verdict::Kind::in_doubt;
    return verdict == Verdict::Kind::valid;
  });
  return is_clear;
}

bool ShapeReader::exclude(Shape& shape, const Json& value) {
  if (!may_admit(shape, value)) return true;
  if (shape.values) {
    std::erase_if(*shape.values, [&](const Json* each) { return are_equal(*each, value); });
    return true;
  }
  if (value.is_structured()) return false;
  // Only an integer has a single spelling, and multiples need a range without gaps.
  if (value.is_number()) {
    const bool is_plain = (shape.types & Shape::kFraction) == 0 && divisors(shape).empty();
    if (!is_plain || std::abs(value.get<double>()) > 1e18) return false;
  }
  shape.excluded.push_back(&value);
  return true;
}

/// Whether no value has both shapes, by their types, values and ranges alone.
bool ShapeReader::are_disjoint(const Shape& first, const Shape& second) {
  const unsigned common = first.types & second.types;
  if (common == 0) return true;
  if (first.values || second.values) {
    const Shape& other = first.values ? second : first;
    return std::ranges::none_of(first.values ? *first.values : *second.values,
                                [&](const Json* value) { return may_admit(other, *value); });
  }
  if ((common & ~kAnyNumber) != 0) return false;
  const NumberRange one = number_range(first);
  const NumberRange other = number_range(second);
  return one.high < other.low || other.high < one.low;
}

bool ShapeReader::has_only_named_keys(const Shape& shape) {
  return !takes_other_keys(shape) && gather(shape, "patternProperties", Expect::object).empty();
}

/// Makes sure that nothing written for a shape without `values` has the other, and says whether it could.
bool ShapeReader::keep_apart(Shape& written, const Shape& rival) {
  if (are_disjoint(written, rival)) return true;
  if (rival.values) {
    // Each exclusion is compared with those before it.
    constexpr std::size_t kMostExcluded = 1000;
    const bool is_plain_list = rival.parts.empty() && rival.rivals.empty();
    return is_plain_list && written.excluded.size() + rival.values->size() <= kMostExcluded &&
           std::ranges::all_of(*rival.values, [&](const Json* value) {
             return (Shape::type_of(*value) & rival.types) == 0 || exclude(written, *value);
           });
  }
  if ((written.types & rival.types) != Shape::kObject) return false;

  const std::vector<std::string_view> names = named_keys(written);
  const std::set<std::string_view> required = required_keys(written);
  std::set<std::string_view> rival_needs = required_keys(rival);
  std::optional<std::string_view> tag;
  for (const std::string_view name : names) {
    const bool is_needed = rival_needs.erase(name) > 0;
    const std::vector<Shape> theirs = expand(member_schemas(rival, name));
    const bool differs = std::ranges::all_of(expand(member_schemas(written, name)), [&](const Shape& mine) {
      return std::ranges::all_of(theirs, [&](const Shape& their) { return are_disjoint(mine, their); });
    });
    if (differs && (is_needed || required.contains(name))) return true;
    if (differs && !tag) tag = name;
  }
  if (tag) {
    written.tags.insert(*tag);
    return true;
  }
  return !rival_needs.empty() && has_only_named_keys(written);
}

}  // namespace quire::grammar
