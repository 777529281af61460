// The filters that work on the items of a sequence.

#include <algorithm>
#include <functional>
#include <list>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

/// Picks a part of each item by an `attribute` argument: None for the item itself, an index, or a dotted path.
class AttributeGetter {
 public:
  AttributeGetter(const Value& attribute, Budget& budget, Value fallback = None{})
      : path_(budget), fallback_(std::move(fallback)), budget_(budget) {
    if (attribute.text()) {
      const List parts = split(*attribute.text(), Text::constant("."), -1, Side::left, budget);
      for (const Value& part : parts.items()) path_.push(index_or_name(part.as_text()));
    } else if (!attribute.is<None>()) {
      path_.push(attribute);
    }
  }

  Value operator()(Value item) const {
    budget_.step(1 + path_.items().size());
    for (const Value& key : path_.items()) {
      item = get_item(item, key, budget_);
      if (item.is<Undefined>() && !fallback_.is<None>()) item = fallback_;
    }
    return item;
  }

  /// The part as it is compared.
  Value key(const Value& item, const Value& case_sensitive) const {
    Value part = (*this)(item);
    return part.text() && !case_sensitive.truthy() ? change_case(*part.text(), Casing::lower, budget_) : part;
  }

 private:
  List path_;
  Value fallback_;
  Budget& budget_;
};

/// The items in a stable order by their keys.
List sorted(const Items& items, const std::function<Value(const Value&)>& key_of, bool descending, Budget& budget) {
  List keys(budget);
  // A list's sort is stable, and stays in bounds when NaN leaves the keys without an order.
  std::list<std::size_t> order;
  for (const Value& item : items) {
    order.push_back(order.size());
    keys.push(key_of(item));
  }
  order.sort([&](std::size_t left, std::size_t right) {
    return compare(keys.items()[descending ? right : left], keys.items()[descending ? left : right], budget) < 0;
  });
  List result(budget);
  for (const std::size_t at : order) result.push(items[at]);
  return result;
}

Value sort(Call& call) {
  const auto [reverse, case_sensitive, attribute] =
      call.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", None{}}});
  Budget& budget = call.budget();
  std::vector<AttributeGetter> getters;
  if (attribute.text()) {
    const List paths = split(*attribute.text(), Text::constant(","), -1, Side::left, budget);
    for (const Value& path : paths.items()) getters.emplace_back(path, budget);
  } else {
    getters.emplace_back(attribute, budget);
  }
  const auto key_of = [&](const Value& item) {
    List keys(budget);
    for (const AttributeGetter& getter : getters) keys.push(getter.key(item, case_sensitive));
    return keys;
  };
  return sorted(Items(call.subject(), budget), key_of, reverse.truthy(), budget);
}

Value dictsort(Call& call) {
  const auto [case_sensitive, by, reverse] =
      call.bind({{"case_sensitive", false}, {"by", Text::constant("key")}, {"reverse", false}});
  const std::string_view part = by.as_text().view();
  if (part != "key" && part != "value") stop("'dictsort' sorts by 'key' or by 'value'");
  const AttributeGetter getter(part == "key" ? 0 : 1, call.budget());
  const Items entries(call.subject().as_dict().view(List::Kind::dict_items), call.budget());
  const auto key_of = [&](const Value& entry) { return getter.key(entry, case_sensitive); };
  return sorted(entries, key_of, reverse.truthy(), call.budget());
}

Value groupby(Call& call) {
  const auto [attribute, fallback, case_sensitive] =
      call.bind({{"attribute"}, {"default", None{}}, {"case_sensitive", false}});
  Budget& budget = call.budget();
  const AttributeGetter getter(attribute, budget, fallback);
  const auto key_of = [&](const Value& item) { return getter.key(item, case_sensitive); };
  const List all = sorted(Items(call.subject(), budget), key_of, false, budget);
  List groups(budget);
  for (auto rest = all.items(); !rest.empty();) {
    const Value key = key_of(rest.front());
    std::size_t size = 1;
    while (size < rest.size() && equal(key_of(rest[size]), key, budget)) ++size;
    groups.push(make_pair(getter(rest.front()), List(budget, List::Kind::list, rest.first(size)), budget));
    rest = rest.subspan(size);
  }
  return groups;
}

Value unique(Call& call) {
  const auto [case_sensitive, attribute] = call.bind({{"case_sensitive", false}, {"attribute", None{}}});
  const AttributeGetter getter(attribute, call.budget());
  Dict seen(call.budget());
  List result(call.budget(), List::Kind::generator);
  for (const Value& item : Items(call.subject(), call.budget())) {
    seen.set(getter.key(item, case_sensitive), None{});
    if (seen.entries().size() > result.items().size()) result.push(item);
  }
  return result;
}

template <Operator Beats>
Value extreme(Call& call) {
  const auto [case_sensitive, attribute] = call.bind({{"case_sensitive", false}, {"attribute", None{}}});
  const AttributeGetter getter(attribute, call.budget());
  std::optional<Dict::Entry> best;
  for (const Value& item : Items(call.subject(), call.budget())) {
    Value key = getter.key(item, case_sensitive);
    if (!best || apply(Beats, key, best->key, call.budget()).truthy()) best = {std::move(key), item};
  }
  return best ? best->value : Value();
}

Value sum(Call& call) {
  auto [attribute, total] = call.bind({{"attribute", None{}}, {"start", 0}});
  const AttributeGetter getter(attribute, call.budget());
  for (const Value& item : Items(call.subject(), call.budget())) {
    total = apply(Operator::add, total, getter(item), call.budget());
  }
  return total;
}

Value join(Call& call) {
  const auto [between, attribute] = call.bind({{"d", Text()}, {"attribute", None{}}});
  Budget& budget = call.budget();
  const AttributeGetter getter(attribute, budget);
  const Text separator = to_text(between, budget);
  const Items items(call.subject(), budget);
  TextBuilder out(budget);
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (at > 0) out.append(separator);
    out.append(to_text(getter(items[at]), budget));
  }
  return std::move(out).finish();
}

/// A filter or test that an argument names, to be called with the arguments that follow the name.
class NamedBuiltin {
 public:
  NamedBuiltin(Call& call, const Builtin* (*find)(std::string_view), std::string_view sort)
      : runtime_(call.runtime()), arguments_(call.arguments()) {
    if (arguments_.positional.empty()) stop("the name of a {} is missing", sort);
    const std::string_view name = arguments_.positional.front().as_text().view();
    builtin_ = find(name);
    if (!builtin_) stop("the {} '{}' is not supported", sort, name);
    arguments_.positional.erase(arguments_.positional.begin());
  }

  Value operator()(Value item) const {
    runtime_.budget().step(arguments_.positional.size() + arguments_.keywords.size());
    return Call(runtime_, std::move(item), arguments_).invoke(*builtin_);
  }

 private:
  Runtime& runtime_;
  Arguments arguments_;
  const Builtin* builtin_;
};

Value map(Call& call) {
  List result(call.budget(), List::Kind::generator);
  const bool names_filter = !call.arguments().positional.empty();
  if (!call.subject().truthy()) return result;
  const auto push_all = [&](const auto& transform) {
    for (const Value& item : Items(call.subject(), call.budget())) result.push(transform(item));
  };
  if (names_filter) {
    push_all(NamedBuiltin(call, find_filter, "filter"));
  } else {
    const auto [attribute, fallback] = call.bind({{"attribute"}, {"default", None{}}});
    push_all(AttributeGetter(attribute, call.budget(), fallback));
  }
  return result;
}

template <bool Keeps, bool ByAttribute>
Value select(Call& call) {
  List result(call.budget(), List::Kind::generator);
  std::vector<Value>& positional = call.arguments().positional;
  if (!call.subject().truthy()) return result;
  if (ByAttribute && positional.empty()) stop("the name of an attribute is missing");
  const AttributeGetter getter(ByAttribute ? positional.front() : None{}, call.budget());
  if (ByAttribute) positional.erase(positional.begin());
  std::optional<NamedBuiltin> test;
  if (!positional.empty()) test.emplace(call, find_test, "test");
  for (const Value& item : Items(call.subject(), call.budget())) {
    if ((test ? (*test)(getter(item)) : getter(item)).truthy() == Keeps) result.push(item);
  }
  return result;
}

Value first(Call& call) {
  const Items items(call.subject(), call.budget(), 1);
  return items.size() > 0 ? items[0] : Value();
}

Value last(Call& call) {
  if (call.subject().text()) return get_item(call.subject(), -1, call.budget());
  const Items items(call.subject(), call.budget());
  return items.size() > 0 ? items[items.size() - 1] : Value();
}

Value to_list(Call& call) {
  const Items items(call.subject(), call.budget());
  return List(call.budget(), List::Kind::list, items);
}

Value reverse(Call& call) {
  const Value& subject = call.subject();
  if (subject.text()) return get_slice(subject, {.step = -1}, call.budget());
  const Items items(subject, call.budget());
  const bool was_generator = subject.list() && subject.list()->kind() == List::Kind::generator;
  List result(call.budget(), was_generator ? List::Kind::list : List::Kind::generator);
  for (std::size_t at = items.size(); at-- > 0;) result.push(items[at]);
  return result;
}

Value entries(Call& call) {
  if (call.subject().is<Undefined>()) return List(call.budget(), List::Kind::generator);
  return List(call.budget(), List::Kind::generator, call.subject().as_dict().view(List::Kind::dict_items).items());
}

Value batch(Call& call) {
  const auto [count, filler] = call.bind({{"linecount"}, {"fill_with", None{}}});
  if (count.as_index() < 1) stop("'batch' needs a size of at least 1");
  const auto size = static_cast<std::size_t>(count.as_index());
  const Items items(call.subject(), call.budget());
  List rows(call.budget(), List::Kind::generator);
  for (std::span<const Value> rest = items; !rest.empty(); rest = rest.subspan(std::min(size, rest.size()))) {
    List row(call.budget(), List::Kind::list, rest.first(std::min(size, rest.size())));
    while (!filler.is<None>() && row.items().size() < size) row.push(filler);
    rows.push(std::move(row));
  }
  return rows;
}

constexpr Builtin kSequenceFilters[] = {
    {"batch", batch},
    {"dictsort", dictsort},
    {"first", first},
    {"groupby", groupby},
    {"items", entries},
    {"join", join},
    {"last", last},
    {"list", to_list},
    {"map", map},
    {"max", extreme<Operator::greater>},
    {"min", extreme<Operator::less>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) {
  return find_builtin(kSequenceFilters, name);
}

}  // namespace quire::jinja
