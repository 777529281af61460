#include "text/grammar/schema_shapes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxIndirections = 128;

constexpr std::array kArrayKeywords{"items",       "prefixItems", "minItems",        "maxItems",
                                    "uniqueItems", "contains",    "unevaluatedItems"};
constexpr std::array kObjectKeywords{
    "properties",        "required",         "additionalProperties", "patternProperties",
    "propertyNames",     "minProperties",    "maxProperties",        "dependencies",
    "dependentRequired", "dependentSchemas", "unevaluatedProperties"};
constexpr std::array kScalarKeywords{"minLength", "maxLength",        "pattern",          "format",    "minimum",
                                     "maximum",   "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};

unsigned type_of_value(const Json& value) {
  if (value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>() ? Shape::kInteger : Shape::kFraction;
  }
  if (value.is_structured()) return value.is_array() ? Shape::kArray : Shape::kObject;
  return value.is_string() ? Shape::kString : value.is_boolean() ? Shape::kBoolean : Shape::kNull;
}

std::optional<unsigned> type_named(const Json& name) {
  constexpr std::array<std::pair<std::string_view, unsigned>, 7> kTypes{{{"null", Shape::kNull},
                                                                         {"boolean", Shape::kBoolean},
                                                                         {"integer", Shape::kInteger},
                                                                         {"number", Shape::kInteger | Shape::kFraction},
                                                                         {"string", Shape::kString},
                                                                         {"array", Shape::kArray},
                                                                         {"object", Shape::kObject}}};
  for (const auto& [each, type] : kTypes) {
    if (name.is_string() && name.get_ref<const std::string&>() == each) return type;
  }
  return std::nullopt;
}

/// What it costs to copy a shape.
std::size_t weight_of(const Shape& shape) {
  return 16 + shape.parts.size() + 2 * shape.rivals.size() + (shape.values ? shape.values->size() : 0);
}

}  // namespace

std::vector<Shape> ShapeReader::shapes(const Schemas& schemas) {
  std::vector<Shape> shapes = expand(schemas);
  for (Shape& shape : shapes) {
    keep_valid_values(shape);
    for (const Shape::Rival& rival : std::exchange(shape.rivals, {})) {
      if (std::ranges::all_of(expand({rival.schema}), [&](const Shape& other) { return keep_apart(shape, other); })) {
        continue;
      }
      document_.cannot_enforce(
          *rival.owner, rival.keyword,
          "no type, value, range or key tells the values that it allows from those that it does not");
    }
  }
  return shapes;
}

std::vector<Shape> ShapeReader::expand(const Schemas& schemas) {
  std::vector<Shape> shapes(1);
  for (const Json* schema : schemas) restrict(shapes, *schema);
  return shapes;
}

void ShapeReader::restrict(std::vector<Shape>& shapes, const Json& schema) {
  // A schema that comes back to itself, with no array or object between, offers nothing new that way.
  if (schema == false || std::ranges::find(open_, &schema) != open_.end()) shapes.clear();
  if (schema.is_boolean() || shapes.empty()) return;
  if (open_.size() == kMaxIndirections) throw Exhausted();
  open_.push_back(&schema);

  restrict_by_own_keywords(shapes, schema);
  if (const Json* referent = document_.referent(schema)) restrict(shapes, *referent);
  if (const Json* all = document_.find(schema, "allOf", Expect::array)) {
    for (const Json& each : *all) restrict(shapes, *document_.as_schema(each, schema, "allOf"));
  }
  branch(shapes, schema, "anyOf");
  branch(shapes, schema, "oneOf");
  open_.pop_back();
}

void ShapeReader::restrict_by_own_keywords(std::vector<Shape>& shapes, const Json& schema) {
  const auto has = [&](const char* keyword) { return document_.member(schema, keyword) != nullptr; };
  for (const char* keyword : {"if", "$dynamicRef", "$recursiveRef"}) {
    if (has(keyword)) document_.cannot_enforce(schema, keyword);
  }
  const bool is_part = std::ranges::any_of(kScalarKeywords, has) || std::ranges::any_of(kArrayKeywords, has) ||
                       std::ranges::any_of(kObjectKeywords, has);
  const Json* constant = document_.find(schema, "const", Expect::anything);
  const Json* choices = document_.find(schema, "enum", Expect::array);
  const Json* banned = document_.find(schema, "not", Expect::schema);
  const bool bans_all = banned != nullptr && (*banned == true || (banned->is_object() && banned->empty()));
  const unsigned types = bans_all ? 0 : types_of(schema);

  for (Shape& shape : shapes) {
    allowance_.spend(1 + shape.parts.size());
    shape.types &= types;
    if (is_part && std::ranges::find(shape.parts, &schema) == shape.parts.end()) shape.parts.push_back(&schema);
    if (banned != nullptr) shape.rivals.push_back({banned, &schema, "not"});
    if (constant != nullptr) restrict_values(shape, {constant});
    if (choices == nullptr) continue;
    std::vector<const Json*> values;
    for (const Json& value : *choices) values.push_back(&value);
    restrict_values(shape, std::move(values));
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
}

void ShapeReader::restrict_values(Shape& shape, std::vector<const Json*> values) {
  std::erase_if(values, [&](const Json* value) { return !has_type_and_value(shape, *value); });
  unsigned types = 0;
  for (const Json* value : values) types |= type_of_value(*value);
  shape.types &= types;
  shape.values = std::move(values);
}

bool ShapeReader::has_type_and_value(const Shape& shape, const Json& value) {
  allowance_.spend();
  if ((shape.types & type_of_value(value)) == 0) return false;
  if (!shape.values) return true;
  const std::size_t size = value.is_structured() ? value.dump().size()
                           : value.is_string()   ? value.get_ref<const std::string&>().size() / 64
                                                 : 0;
  allowance_.spend(shape.values->size() * (1 + size));
  return std::ranges::any_of(*shape.values, [&](const Json* each) { return *each == value; });
}

void ShapeReader::branch(std::vector<Shape>& shapes, const Json& schema, std::string_view keyword) {
  const Json* branches = document_.find(schema, keyword, Expect::array);
  if (branches == nullptr) return;
  const std::vector<Shape> before = std::exchange(shapes, {});
  for (const Json& chosen : *branches) {
    for (const Shape& shape : before) allowance_.spend(weight_of(shape));
    std::vector<Shape> narrowed = before;
    restrict(narrowed, *document_.as_schema(chosen, schema, keyword));
    for (Shape& shape : narrowed) {
      if (keyword == "oneOf") {
        allowance_.spend(2 * branches->size());
        for (const Json& other : *branches) {
          if (&other != &chosen) shape.rivals.push_back({&other, &schema, keyword});
        }
      }
      shapes.push_back(std::move(shape));
    }
  }
}

unsigned ShapeReader::types_of(const Json& schema) {
  const Json* names = document_.member(schema, "type");
  if (names == nullptr || names->is_null()) return Shape::kAnyType;
  unsigned types = 0;
  allowance_.spend(names->size());
  // A value that is not an array iterates as itself.
  for (const Json& name : *names) {
    const std::optional<unsigned> type = type_named(name);
    if (!type || names->is_object()) {
      document_.malformed(schema, "type", "must be null, boolean, integer, number, string, array or object");
    }
    types |= *type;
  }
  return types;
}

void ShapeReader::keep_valid_values(Shape& shape) {
  if (!shape.values) return;
  const Shape keywords{.types = shape.types, .parts = shape.parts};
  std::erase_if(*shape.values, [&](const Json* value) { return !admits(keywords, *value); });
  const auto refuse = [&](unsigned type, const auto& names) {
    if ((shape.types & type) == 0) return;
    for (const Json* part : shape.parts) {
      for (const char* name : names) {
        if (document_.member(*part, name) != nullptr) {
          document_.cannot_enforce(*part, name, "it is beside 'enum' or 'const'");
        }
      }
    }
  };
  refuse(Shape::kArray, kArrayKeywords);
  refuse(Shape::kObject, kObjectKeywords);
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
  if ((common & ~(Shape::kInteger | Shape::kFraction)) != 0) return false;
  const NumberRange one = number_range(first);
  const NumberRange other = number_range(second);
  return one.high < other.low || other.high < one.low;
}

/// Makes sure that nothing written for one shape has the other, and says whether it could.
bool ShapeReader::keep_apart(Shape& written, const Shape& rival) {
  if (are_disjoint(written, rival)) return true;
  if (written.values || (written.types & rival.types) != Shape::kObject) return false;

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
  return !rival_needs.empty() && !takes_other_keys(written) &&
         gather(written, "patternProperties", Expect::object).empty();
}

}  // namespace quire::grammar
