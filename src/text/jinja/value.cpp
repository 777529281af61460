#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <functional>

namespace quire::jinja {
namespace {

constexpr std::size_t kMaxLinearSearch = 12;

int depth_around(const Value& item, int depth) {
  if (item.depth() >= kMaxValueDepth) stop("a value is nested deeper than the limit of {} levels", kMaxValueDepth);
  return std::max(depth, item.depth() + 1);
}

std::size_t hash_of(std::string_view text, Budget& budget) {
  budget.scan(text.size());
  return std::hash<std::string_view>()(text);
}

/// Equal values have equal hashes.
std::size_t hash_of(const Value& key, Budget& budget) {
  budget.step();
  if (const Text* text = key.text()) return hash_of(text->view(), budget);
  if (const auto number = key.number()) return std::hash<double>()(*number);
  std::size_t hash = 0;
  if (const List* list = key.list()) {
    for (const Value& item : list->items()) hash = hash * 31 + hash_of(item, budget);
  }
  return hash;
}

void require_hashable(const Value& key) {
  if (key.dict() || (key.list() && key.list()->kind() != List::Kind::tuple)) {
    stop("a {} cannot be the key of a dict", key.type_name());
  }
}

bool equal_text(std::string_view left, std::string_view right, Budget& budget) {
  if (left.size() != right.size()) return false;
  budget.scan(left.size());
  return left == right;
}

bool equal_dicts(const Dict& left, const Dict& right, Budget& budget) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other && equal(entry.value, *other, budget);
         });
}

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.integer() && right.integer()) return *left.integer() <=> *right.integer();
  return *left.number() <=> *right.number();
}

List characters_of(const Text& text, std::size_t max_count, Budget& budget) {
  List characters(budget);
  for (std::size_t at = 0; at < text.size() && max_count > 0; --max_count) {
    const std::size_t end = at + character_at(text.view(), at).size;
    characters.push(text.slice(at, end));
    at = end;
  }
  return characters;
}

}  // namespace

Value::Value(List list) : data_(std::make_shared<const List>(std::move(list))) {}

Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}

std::optional<Integer> Value::integer() const {
  if (is<Integer>()) return std::get<Integer>(data_);
  if (is<bool>()) return std::get<bool>(data_) ? 1 : 0;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (is<double>()) return std::get<double>(data_);
  if (const auto whole = integer()) return static_cast<double>(*whole);
  return std::nullopt;
}

const Text& Value::as_text() const {
  if (!text()) reject("a string");
  return *text();
}

const Dict& Value::as_dict() const {
  if (!dict()) reject("a dict");
  return *dict();
}

double Value::as_number() const {
  if (!number()) reject("a number");
  return *number();
}

std::int64_t Value::as_index() const {
  constexpr Integer kBound = Integer{1} << 60;
  if (!integer()) reject("an integer");
  return static_cast<std::int64_t>(std::clamp(*integer(), -kBound, kBound));
}

void Value::require_defined() const {
  const auto* undefined = std::get_if<Undefined>(&data_);
  if (!undefined) return;
  if (undefined->name.empty()) stop("a value is undefined");
  stop("'{}' is undefined", utf8::repair(undefined->name.view().substr(0, 100)));
}

void Value::reject(std::string_view expected) const {
  require_defined();
  stop("expected {}, not a value of type {}", expected, type_name());
}

bool Value::truthy() const {
  if (is<bool>()) return std::get<bool>(data_);
  if (text()) return !text()->empty();
  if (list()) return list()->kind() == List::Kind::generator || !list()->items().empty();
  if (dict()) return !dict()->entries().empty();
  return object() || number().value_or(0) != 0;
}

std::string_view Value::type_name() const {
  static constexpr std::array kLists{"list", "tuple", "range", "dict_keys", "dict_values", "dict_items", "generator"};
  static constexpr std::array kOthers{"Undefined", "NoneType", "bool", "int", "float", "str", "", "dict"};
  if (list()) return kLists.at(static_cast<std::size_t>(list()->kind()));
  return object() ? object()->type_name() : kOthers.at(data_.index());
}

int Value::depth() const {
  if (list()) return list()->depth();
  if (dict()) return dict()->depth();
  return object() ? object()->depth() : 0;
}

List::List(Budget& budget, Kind kind) : charge_(budget), kind_(kind) {
  charge_.add(sizeof(List));
}

List::List(Budget& budget, Kind kind, std::span<const Value> items) : List(budget, kind) {
  for (const Value& item : items) push(item);
}

void List::push(Value item) {
  charge_.budget().step();
  depth_ = depth_around(item, depth_);
  if (items_.size() == items_.capacity()) {
    const std::size_t more = std::max<std::size_t>(items_.size(), 2);
    charge_.add(more * sizeof(Value));
    items_.reserve(items_.size() + more);
  }
  items_.push_back(std::move(item));
}

std::span<const Value> List::take(std::size_t count) const {
  const auto taken = items().subspan(taken_, std::min(count, items_.size() - taken_));
  if (kind_ == Kind::generator) taken_ += taken.size();
  return taken;
}

Dict::Dict(Budget& budget) : charge_(budget) {
  charge_.add(sizeof(Dict));
}

template <typename Matches, typename Hash>
const Value* Dict::search(Matches matches, Hash hash) const {
  if (by_hash_.empty()) {
    const auto found = std::ranges::find_if(entries_, matches, &Entry::key);
    return found == entries_.end() ? nullptr : &found->value;
  }
  for (auto [at, end] = by_hash_.equal_range(hash()); at != end; ++at) {
    charge_.budget().step();
    if (matches(entries_[at->second].key)) return &entries_[at->second].value;
  }
  return nullptr;
}

const Value* Dict::find(std::string_view key) const {
  Budget& budget = charge_.budget();
  return search([&](const Value& other) { return other.text() && equal_text(key, other.text()->view(), budget); },
                [&] { return hash_of(key, budget); });
}

const Value* Dict::find(const Value& key) const {
  if (key.text()) return find(key.text()->view());
  Budget& budget = charge_.budget();
  return search([&](const Value& other) { return equal(key, other, budget); }, [&] { return hash_of(key, budget); });
}

void Dict::set(Value key, Value value) {
  require_hashable(key);
  charge_.budget().step(2);
  depth_ = depth_around(value, depth_around(key, depth_));
  if (const Value* present = find(key)) {
    *const_cast<Value*>(present) = std::move(value);
    return;
  }
  charge_.add(2 * sizeof(Entry));
  entries_.push_back({std::move(key), std::move(value)});
  if (entries_.size() <= kMaxLinearSearch) return;
  for (std::size_t at = by_hash_.size(); at < entries_.size(); ++at) {
    by_hash_.emplace(hash_of(entries_[at].key, charge_.budget()), at);
  }
}

List Dict::view(List::Kind kind) const {
  List list(charge_.budget(), kind);
  for (const auto& [key, value] : entries_) {
    if (kind == List::Kind::dict_items) {
      list.push(make_pair(key, value, charge_.budget()));
    } else {
      list.push(kind == List::Kind::dict_keys ? key : value);
    }
  }
  return list;
}

Value Object::call(Call& /*call*/) {
  stop("a value of type {} cannot be called", type_name());
}

Items::Items(const Value& iterable, Budget& budget, std::size_t max_count) {
  if (iterable.is<Undefined>()) return;
  if (iterable.list()) {
    owner_ = iterable;
  } else if (iterable.dict()) {
    owner_ = iterable.dict()->view(List::Kind::dict_keys);
  } else if (iterable.text()) {
    owner_ = characters_of(*iterable.text(), max_count, budget);
  } else {
    iterable.reject("something to iterate over");
  }
  items_ = owner_.list()->take(max_count);
}

Value make_pair(Value first, Value second, Budget& budget) {
  List pair(budget, List::Kind::tuple);
  pair.push(std::move(first));
  pair.push(std::move(second));
  return pair;
}

bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.step();
  if (left.text()) return right.text() && equal_text(left.text()->view(), right.text()->view(), budget);
  if (left.number()) return right.number() && compare_numbers(left, right) == 0;
  if (left.dict()) {
    return right.dict() && (left.dict() == right.dict() || equal_dicts(*left.dict(), *right.dict(), budget));
  }
  if (left.list()) {
    const auto equal_items = [&](const Value& one, const Value& other) { return equal(one, other, budget); };
    return right.list() && left.list()->kind() == right.list()->kind() &&
           std::ranges::equal(left.list()->items(), right.list()->items(), equal_items);
  }
  if (left.object()) return left.object() == right.object();
  return left.is<None>() ? right.is<None>() : right.is<Undefined>();
}

std::partial_ordering compare(const Value& left, const Value& right, Budget& budget) {
  budget.step();
  if (left.number() && right.number()) return compare_numbers(left, right);
  if (left.text() && right.text()) {
    // UTF-8 sorts by bytes as it does by code points.
    budget.scan(std::min(left.text()->size(), right.text()->size()));
    return left.text()->view() <=> right.text()->view();
  }
  if (left.list() && right.list() && left.list()->kind() == right.list()->kind()) {
    const auto ones = left.list()->items();
    const auto others = right.list()->items();
    for (std::size_t at = 0; at < std::min(ones.size(), others.size()); ++at) {
      if (!equal(ones[at], others[at], budget)) return compare(ones[at], others[at], budget);
    }
    return ones.size() <=> others.size();
  }
  left.require_defined();
  right.require_defined();
  stop("values of type {} and {} have no order", left.type_name(), right.type_name());
}

}  // namespace quire::jinja
