#include "text/jinja/loop.h"

namespace quire::jinja {

Loop::Loop(Items items, int level, const Hooks& hooks, Budget& budget)
    : items_(std::move(items)), level_(level), hooks_(&hooks), filtered_(hooks.accepts), charge_(budget) {
  charge_.add(sizeof(Loop));
}

const Value* Loop::item(std::size_t index) {
  if (!filtered_) return index < items_.size() ? &items_[index] : nullptr;
  while (hooks_ && index >= accepted_.size() && examined_ < items_.size()) {
    const Value& candidate = items_[examined_++];
    if (!hooks_->accepts(candidate)) continue;
    charge_.add(2 * sizeof(const Value*));
    accepted_.push_back(&candidate);
  }
  return index < accepted_.size() ? accepted_[index] : nullptr;
}

const Value* Loop::next() {
  const Value* found = item(count_);
  if (found) ++count_;
  return found;
}

std::size_t Loop::length() {
  item(SIZE_MAX);
  return filtered_ ? accepted_.size() : items_.size();
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (name == "index0") return count_ - 1;
  if (name == "index") return count_;
  if (name == "first") return count_ == 1;
  if (name == "last") return item(count_) == nullptr;
  if (name == "length") return length();
  if (name == "revindex0") return length() - count_;
  if (name == "revindex") return length() - count_ + 1;
  if (name == "depth0") return level_;
  if (name == "depth") return level_ + 1;
  if (name == "previtem" && count_ > 1) return *item(count_ - 2);
  if (name == "nextitem" && item(count_)) return *item(count_);
  return std::nullopt;
}

const Builtin* Loop::method(std::string_view name) const {
  static constexpr Builtin kMethods[] = {{"cycle", cycle}, {"changed", changed}};
  return find_builtin(kMethods, name);
}

Value Loop::call(Call& call) {
  if (!hooks_ || !hooks_->recurse) stop("only a running loop that is marked 'recursive' can be called");
  const auto [items] = call.bind({{"iterable"}});
  return hooks_->recurse(items);
}

Value Loop::cycle(Call& call) {
  const std::vector<Value>& choices = call.arguments().positional;
  if (choices.empty()) stop("'cycle' needs something to cycle through");
  return choices[(static_cast<Loop*>(call.subject().object())->count_ - 1) % choices.size()];
}

Value Loop::changed(Call& call) {
  Dict*& store = static_cast<Loop*>(call.subject().object())->last_changed_;
  if (!store) store = &call.runtime().new_store();
  const Value current = List(call.budget(), List::Kind::tuple, call.arguments().positional);
  const bool differs = store->entries().empty() || !equal(store->entries().front().value, current, call.budget());
  store->set(None{}, current);
  return differs;
}

}  // namespace quire::jinja
