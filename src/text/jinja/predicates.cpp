// Jinja's tests: what follows `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/text_algorithms.h"

namespace quire::jinja {
namespace {

template <typename Type>
Value has_type(Call& call) {
  return call.subject().is<Type>();
}

template <Operator Operation>
Value compares(Call& call) {
  const auto [other] = call.bind({{"other"}});
  return apply(Operation, call.subject(), other, call.budget());
}

Value leaves_remainder(Call& call, const Value& divisor, int remainder) {
  return equal(apply(Operator::modulo, call.subject(), divisor, call.budget()), remainder, call.budget());
}

Value is_divisible(Call& call) {
  const auto [divisor] = call.bind({{"num"}});
  return leaves_remainder(call, divisor, 0);
}

template <bool (*IsWanted)(char32_t)>
Value has_case(Call& call) {
  return is_in_case(to_text(call.subject(), call.budget()), IsWanted, call.budget());
}

bool is_iterable(const Value& value) {
  return value.text() || value.list() || value.dict() || value.is<Undefined>();
}

Value is_sequence(Call& call) {
  const Value& value = call.subject();
  return value.list() ? value.list()->is_indexable() : is_iterable(value);
}

Value is_callable(Call& call) {
  const Value& value = call.subject();
  return value.object() ? value.object()->is_callable() : value.is<Undefined>();
}

Value is_same(Call& call) {
  const auto [other] = call.bind({{"other"}});
  const Value& value = call.subject();
  if (value.list() || value.dict()) return value.list() == other.list() && value.dict() == other.dict();
  return value.type_name() == other.type_name() && equal(value, other, call.budget());
}

constexpr Builtin kTests[] = {
    {"defined", [](Call& call) -> Value { return !call.subject().is<Undefined>(); }},
    {"undefined", has_type<Undefined>},
    {"none", has_type<None>},
    {"boolean", has_type<bool>},
    {"integer", has_type<Integer>},
    {"float", has_type<double>},
    {"string", has_type<Text>},
    {"true", [](Call& call) -> Value { return call.subject().is<bool>() && call.subject().truthy(); }},
    {"false", [](Call& call) -> Value { return call.subject().is<bool>() && !call.subject().truthy(); }},
    {"number", [](Call& call) -> Value { return call.subject().number().has_value(); }},
    {"mapping", [](Call& call) -> Value { return call.subject().dict() != nullptr; }},
    {"iterable", [](Call& call) -> Value { return is_iterable(call.subject()); }},
    {"sequence", is_sequence},
    {"callable", is_callable},
    {"escaped", [](Call& call) -> Value { return call.subject().text() && call.subject().text()->is_markup(); }},
    {"sameas", is_same},
    {"lower", has_case<is_lower>},
    {"upper", has_case<is_upper>},
    {"even", [](Call& call) { return leaves_remainder(call, 2, 0); }},
    {"odd", [](Call& call) { return leaves_remainder(call, 2, 1); }},
    {"divisibleby", is_divisible},
    {"filter", [](Call& call) -> Value { return find_filter(call.subject().as_text().view()) != nullptr; }},
    {"test", [](Call& call) -> Value { return find_test(call.subject().as_text().view()) != nullptr; }},
    {"in", compares<Operator::in>},
    {"==", compares<Operator::equal>},
    {"eq", compares<Operator::equal>},
    {"equalto", compares<Operator::equal>},
    {"!=", compares<Operator::not_equal>},
    {"ne", compares<Operator::not_equal>},
    {"<", compares<Operator::less>},
    {"lt", compares<Operator::less>},
    {"lessthan", compares<Operator::less>},
    {"<=", compares<Operator::less_equal>},
    {"le", compares<Operator::less_equal>},
    {">", compares<Operator::greater>},
    {"gt", compares<Operator::greater>},
    {"greaterthan", compares<Operator::greater>},
    {">=", compares<Operator::greater_equal>},
    {"ge", compares<Operator::greater_equal>},
};

}  // namespace

const Builtin* find_test(std::string_view name) {
  return find_builtin(kTests, name);
}

}  // namespace quire::jinja
