// The half of ShapeReader that merges the keywords of a shape's parts.

#include <algorithm>
#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

#include "text/grammar/schema_shapes.h"
#include "text/grammar/string_formats.h"

namespace quire::grammar {
namespace {

long double exact_number(const Json& number) {
  if (number.is_number_unsigned()) return number.get<std::uint64_t>();
  return number.is_number_integer() ? static_cast<long double>(number.get<std::int64_t>()) : number.get<double>();
}

void lower_to(std::optional<int>& limit, std::optional<int> other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

}  // namespace

int ShapeReader::least(const Shape& shape, std::string_view keyword) {
  int least = 0;
  for (const Json* part : shape.parts) least = std::max(least, document_.count(*part, keyword).value_or(0));
  return least;
}

std::optional<int> ShapeReader::most(const Shape& shape, std::string_view keyword) {
  std::optional<int> most;
  for (const Json* part : shape.parts) lower_to(most, document_.count(*part, keyword));
  return most;
}

std::vector<const Json*> ShapeReader::gather(const Shape& shape, std::string_view keyword, Expect expect) {
  std::vector<const Json*> values;
  for (const Json* part : shape.parts) {
    if (const Json* value = document_.find(*part, keyword, expect)) values.push_back(value);
  }
  return values;
}

NumberRange ShapeReader::number_range(const Shape& shape) {
  NumberRange range;
  for (const Json* part : shape.parts) {
    // Gives the bound on the side of `outwards`, which is an infinity.
    const auto bound = [&](std::string_view closed_name, std::string_view open_name, long double outwards) {
      const Json* closed = document_.find(*part, closed_name, Expect::number);
      const long double given = closed != nullptr ? exact_number(*closed) : outwards;
      // In draft 4 and OpenAPI 3.0, the second keyword is a flag on the first.
      if (const Json* flag = document_.member(*part, open_name); flag != nullptr && flag->is_boolean()) {
        return *flag == true && closed != nullptr ? std::nextafter(given, -outwards) : given;
      }
      const Json* open = document_.find(*part, open_name, Expect::number);
      if (open == nullptr) return given;
      const long double inside = std::nextafter(exact_number(*open), -outwards);
      return outwards < 0 ? std::max(given, inside) : std::min(given, inside);
    };
    range.low = std::max(range.low, bound("minimum", "exclusiveMinimum", NumberRange().low));
    range.high = std::min(range.high, bound("maximum", "exclusiveMaximum", NumberRange().high));
  }
  return range;
}

std::vector<Decimal> ShapeReader::divisors(const Shape& shape) {
  std::vector<Decimal> divisors;
  for (const Json* part : shape.parts) {
    const Json* divisor = document_.find(*part, "multipleOf", Expect::number);
    if (divisor == nullptr) continue;
    if (divisor->get<double>() <= 0) document_.malformed(*part, "multipleOf", "must be above 0");
    divisors.push_back(Decimal::of(*divisor));
  }
  return divisors;
}

StringRules ShapeReader::string_rules(const Shape& shape) {
  StringRules rules{.least = least(shape, "minLength"), .most = most(shape, "maxLength")};
  for (const Json* part : shape.parts) {
    const Json* text = document_.find(*part, "pattern", Expect::string);
    const Automaton* pattern =
        text != nullptr ? document_.pattern(*part, "pattern", text->get_ref<const std::string&>()) : nullptr;
    if (pattern != nullptr) rules.patterns.push_back(pattern);

    const Json* name = document_.find(*part, "format", Expect::string);
    if (name == nullptr) continue;
    const StringFormat* format = find_string_format(name->get_ref<const std::string&>());
    // Zod's own formats come with the pattern that defines them.
    if (format == nullptr && pattern == nullptr) document_.cannot_enforce(*part, "format", "the format is not known");
    if (format == nullptr || format->pattern.empty()) continue;
    const Automaton* form = document_.pattern(*part, "format", format->pattern);
    if (pattern != nullptr && pattern->intersect(*form, allowance_).empty()) {
      document_.cannot_enforce(*part, "format", "the pattern beside it rules out its usual forms");
      continue;
    }
    rules.patterns.push_back(form);
    lower_to(rules.most, format->most_characters);
  }
  return rules;
}

/// False only if the value surely lacks the shape.
bool ShapeReader::may_admit(const Shape& shape, const Json& value) {
  if (!has_type_and_value(shape, value)) return false;
  if (value.is_number()) return number_range(shape).contains(exact_number(value));
  if (!value.is_string()) return true;
  const auto length = std::ssize(code_points(value.get_ref<const std::string&>()));
  allowance_.spend(length / 8);
  return length >= least(shape, "minLength") && length <= most(shape, "maxLength").value_or(length);
}

bool ShapeReader::admits(const Shape& shape, const Json& value) {
  if (!may_admit(shape, value)) return false;
  if (value.is_number()) {
    return std::ranges::all_of(divisors(shape),
                               [&](const Decimal& divisor) { return Decimal::of(value).is_multiple_of(divisor); });
  }
  if (!value.is_string()) return true;
  const std::u32string text = code_points(value.get_ref<const std::string&>());
  return std::ranges::all_of(string_rules(shape).patterns, [&](const Automaton* pattern) {
    allowance_.spend(text.size() / 4);
    return pattern->accepts(text);
  });
}

std::vector<std::string_view> ShapeReader::named_keys(const Shape& shape) {
  std::vector<std::string_view> names;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view name) {
    allowance_.spend(2 + name.size() / 64);
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const Json* properties : gather(shape, "properties", Expect::object)) {
    for (const auto& member : properties->get_ref<const Json::object_t&>()) add(member.first);
  }
  // Keys from a list are taken as names, so that none is written twice.
  for (const Shape& keys : expand(gather(shape, "propertyNames", Expect::schema))) {
    for (const Json* key : keys.values.value_or(Schemas())) {
      if (key->is_string()) add(key->get_ref<const std::string&>());
    }
  }
  for (const std::string_view name : required_keys(shape)) add(name);
  if (key_order_.first.empty() && !key_order_.next_prefix) return names;

  const std::vector<std::string_view> own = std::exchange(names, {});
  const std::set<std::string_view> is_own = std::exchange(seen, {});
  allowance_.spend(key_order_.first.size());
  for (const std::string& name : key_order_.first) {
    if (key_order_.adds_keys || is_own.contains(name)) add(name);
  }
  for (const std::string_view name : own) {
    if (key_order_.next_prefix && name.starts_with(*key_order_.next_prefix)) add(name);
  }
  for (const std::string_view name : own) add(name);
  return names;
}

std::set<std::string_view> ShapeReader::required_keys(const Shape& shape) {
  std::set<std::string_view> keys = shape.tags;
  for (const Json* part : shape.parts) {
    // In draft 3 it was a flag on the property.
    if (const Json* flag = document_.member(*part, "required"); flag == nullptr || flag->is_boolean()) continue;
    const Json* names = document_.find(*part, "required", Expect::array);
    for (std::size_t at = 0; names != nullptr && at < names->size(); ++at) {
      if (!(*names)[at].is_string()) document_.malformed(*part, "required", "must have only strings");
      const auto& name = (*names)[at].get_ref<const std::string&>();
      allowance_.spend(2 + name.size() / 64);
      keys.insert(name);
    }
  }
  return keys;
}

bool ShapeReader::takes_other_keys(const Shape& shape) {
  const Schemas others = gather(shape, "additionalProperties", Expect::schema);
  if (!others.empty()) return std::ranges::none_of(others, [](const Json* schema) { return *schema == false; });
  if (!gather(shape, "patternProperties", Expect::object).empty()) return false;
  return gather(shape, "properties", Expect::object).empty() ||
         least(shape, "minProperties") > std::ssize(named_keys(shape));
}

Schemas ShapeReader::member_schemas(const Shape& shape, std::string_view key) {
  Schemas schemas;
  for (const Json* part : shape.parts) {
    const std::size_t before = schemas.size();
    if (const Json* properties = document_.find(*part, "properties", Expect::object)) {
      const Json* schema = document_.member(*properties, key);
      if (schema != nullptr) schemas.push_back(document_.as_schema(*schema, *part, "properties"));
    }
    if (const Json* patterns = document_.find(*part, "patternProperties", Expect::object)) {
      for (const auto& [text, schema] : patterns->get_ref<const Json::object_t&>()) {
        const Automaton* pattern = document_.pattern(*part, "patternProperties", text, Matching::possibly);
        allowance_.spend(key.size());
        if (pattern == nullptr || !pattern->accepts(code_points(key))) continue;
        schemas.push_back(document_.as_schema(schema, *part, "patternProperties"));
      }
    }
    const Json* others = document_.find(*part, "additionalProperties", Expect::schema);
    if (others != nullptr && schemas.size() == before) schemas.push_back(others);
  }
  return schemas;
}

}  // namespace quire::grammar
