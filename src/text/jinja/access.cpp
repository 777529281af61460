#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

Value text_item(const Text& text, std::int64_t index, Budget& budget) {
  const std::size_t begin = offset_of(text, index, budget);
  const bool before_start = index < -1 && begin == 0 && offset_of(text, index + 1, budget) == 0;
  if (begin == text.size() || before_start) return {};
  return text.slice(begin, begin + character_at(text.view(), begin).size);
}

List slice_items(const Items& items, const Slice& slice, std::int64_t step, List::Kind kind, Budget& budget) {
  const auto size = static_cast<std::int64_t>(items.size());
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is<None>()) return fallback;
    const std::int64_t index = bound.as_index();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const std::int64_t end = resolve(slice.stop, step > 0 ? highest : lowest);
  List result(budget, kind);
  for (std::int64_t at = resolve(slice.start, step > 0 ? lowest : highest); step > 0 ? at < end : at > end;
       at += step) {
    result.push(items[at]);
  }
  return result;
}

Text slice_text(const Text& text, const Slice& slice, std::int64_t step, Budget& budget) {
  if (step == 1) {
    const std::size_t begin = slice.start.is<None>() ? 0 : offset_of(text, slice.start.as_index(), budget);
    return text.slice(begin, slice.stop.is<None>() ? text.size() : offset_of(text, slice.stop.as_index(), budget));
  }
  const List characters = slice_items(Items(text, budget), slice, step, List::Kind::list, budget);
  TextBuilder out(budget);
  for (const Value& character : characters.items()) out.append(character.as_text());
  return std::move(out).finish();
}

}  // namespace

Value get_attribute(const Value& value, const Text& name) {
  value.require_defined();
  if (const Builtin* method = find_method(value, name.view())) return make_function(*method, value);
  if (value.dict()) {
    const Value* item = value.dict()->find(name.view());
    if (item && !is_mutating_method(value, name.view())) return *item;
  } else if (value.object()) {
    if (std::optional<Value> attribute = value.object()->attribute(name.view())) return *std::move(attribute);
  }
  return Undefined{name};
}

Value get_item(const Value& value, const Value& key, Budget& budget) {
  value.require_defined();
  if (value.dict()) {
    if (const Value* item = value.dict()->find(key)) return *item;
  } else if (key.integer() && value.text()) {
    return text_item(*value.text(), key.as_index(), budget);
  } else if (key.integer() && value.list() && value.list()->is_indexable()) {
    const auto items = value.list()->items();
    const std::int64_t index = key.as_index() < 0 ? key.as_index() + std::ssize(items) : key.as_index();
    if (index >= 0 && index < std::ssize(items)) return items[index];
  }
  return key.text() ? get_attribute(value, *key.text()) : Value();
}

Value get_slice(const Value& value, const Slice& slice, Budget& budget) {
  const std::int64_t step = slice.step.is<None>() ? 1 : slice.step.as_index();
  if (step == 0) stop("the step of a slice cannot be zero");
  if (value.text()) return slice_text(*value.text(), slice, step, budget);
  if (!value.list() || !value.list()->is_indexable()) value.reject("a list or string to slice");
  return slice_items(Items(value, budget), slice, step, value.list()->kind(), budget);
}

std::size_t length(const Value& value, Budget& budget) {
  if (value.text()) return count_characters(*value.text(), budget);
  if (value.dict()) return value.dict()->entries().size();
  if (value.list() && value.list()->kind() != List::Kind::generator) return value.list()->items().size();
  if (!value.is<Undefined>()) value.reject("something with a length");
  return 0;
}

}  // namespace quire::jinja
