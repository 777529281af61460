#include "text/grammar/schema_shapes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <utility>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxIndirections = 128;

/// The types that a keyword restricts by itself.
unsigned types_restricted_by(std::string_view keyword) {
  static const auto types = [] {
    std::unordered_map<std::string_view, unsigned> all;
    const auto add = [&](unsigned type, std::initializer_list<std::string_view> keywords) {
      for (const std::string_view each : keywords) all.emplace(each, type);
    };
    add(Shape::kInteger | Shape::kFraction,
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"});
    add(Shape::kString, {"minLength", "maxLength", "pattern", "format"});
    add(Shape::kArray, {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"});
    add(Shape::kObject,
        {"properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties",
         "maxProperties", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"});
    return all;
  }();
  const auto found = types.find(keyword);
  return found != types.end() ? found->second : 0;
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
  return 64 + shape.parts.size() + 2 * shape.rivals.size() + (shape.values ? shape.values->size() : 0);
}

}  // namespace

unsigned Shape::type_of(const Json& value) {
  if (value.is_number()) return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

std::vector<Shape> ShapeReader::shapes(const Schemas& schemas, unsigned types) {
  std::vector<Shape> shapes = expand(schemas);
  for (Shape& shape : shapes) {
    shape.types &= types;
    keep_valid_values(shape);
    for (const Shape::Rival& rival : std::exchange(shape.rivals, {})) keep_from_rivals(shape, rival);
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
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
  if (const Json* referent = document_.referent(schema)) {
    restrict(shapes, *referent);
  } else if (document_.member(schema, "$ref") != nullptr) {
    for (Shape& shape : shapes) shape.free_types = 0;
  }
  if (const Json* all = document_.find(schema, "allOf", Expect::array)) {
    for (const Json& each : *all) restrict(shapes, *document_.as_schema(each, schema, "allOf"));
  }
  branch(shapes, schema, "anyOf");
  branch(shapes, schema, "oneOf");
  open_.pop_back();
}

void ShapeReader::restrict_by_own_keywords(std::vector<Shape>& shapes, const Json& schema) {
  unsigned restricted = 0;
  bool is_enforced = true;
  allowance_.spend(schema.size());
  for (const auto& member : schema.get_ref<const Json::object_t&>()) {
    const std::string_view keyword = member.first;
    allowance_.spend(keyword.size() / 64);
    restricted |= types_restricted_by(keyword);
    if (keyword != "if" && keyword != "$dynamicRef" && keyword != "$recursiveRef") continue;
    document_.cannot_enforce(schema, keyword);
    is_enforced = false;
  }
  const Json* constant = document_.find(schema, "const", Expect::anything);
  const Json* choices = document_.find(schema, "enum", Expect::array);
  const Json* banned = document_.find(schema, "not", Expect::schema);
  const bool bans_all = banned != nullptr && (*banned == true || (banned->is_object() && banned->empty()));
  const unsigned types = bans_all ? 0 : types_of(schema);

  for (Shape& shape : shapes) {
    allowance_.spend(1 + shape.parts.size());
    shape.types &= types;
    if (restricted != 0 && std::ranges::find(shape.parts, &schema) == shape.parts.end()) shape.parts.push_back(&schema);
    shape.free_types &= is_enforced && banned == nullptr ? ~restricted : 0;
    if (banned != nullptr) shape.rivals.push_back({&schema});
    if (constant != nullptr) restrict_values(shape, {constant});
    if (choices == nullptr) continue;
    std::vector<const Json*> values;
    values.reserve(choices->size());
    for (const Json& value : *choices) values.push_back(&value);
    restrict_values(shape, std::move(values));
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
}

void ShapeReader::restrict_values(Shape& shape, std::vector<const Json*> values) {
  std::erase_if(values, [&](const Json* value) { return !has_type_and_value(shape, *value); });
  unsigned types = 0;
  for (const Json* value : values) types |= Shape::type_of(*value);
  shape.types &= types;
  shape.free_types = 0;
  shape.values = std::move(values);
}

bool ShapeReader::are_equal(const Json& first, const Json& second) {
  allowance_.spend(first.is_string() ? 1 + first.get_ref<const std::string&>().size() / 64 : 1);
  if (!first.is_structured() || first.type() != second.type()) return first == second;
  return first.size() == second.size() && identity_of(first, allowance_) == identity_of(second, allowance_);
}

bool ShapeReader::has_type_and_value(const Shape& shape, const Json& value) {
  allowance_.spend();
  if ((shape.types & Shape::type_of(value)) == 0) return false;
  const auto is_it = [&](const Json* each) { return are_equal(*each, value); };
  return shape.values ? std::ranges::any_of(*shape.values, is_it) : std::ranges::none_of(shape.excluded, is_it);
}

void ShapeReader::branch(std::vector<Shape>& shapes, const Json& schema, std::string_view keyword) {
  const Json* branches = document_.find(schema, keyword, Expect::array);
  if (branches == nullptr) return;
  const std::vector<Shape> before = std::exchange(shapes, {});
  for (int chosen = 0; chosen < std::ssize(*branches); ++chosen) {
    for (const Shape& shape : before) allowance_.spend(weight_of(shape));
    std::vector<Shape> narrowed = before;
    restrict(narrowed, *document_.as_schema((*branches)[chosen], schema, keyword));
    for (Shape& shape : narrowed) {
      if (keyword == "oneOf") {
        shape.rivals.push_back({&schema, chosen});
        shape.free_types = 0;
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
  const auto breaks = [&](const Json& part, const Json& value) {
    const Verdict::Kind verdict = document_.judge(part, value);
    if (verdict == Verdict::Kind::in_doubt) document_.cannot_enforce(part, "enum", "a value cannot be checked");
    return verdict == Verdict::Kind::invalid;
  };
  std::erase_if(*shape.values, [&](const Json* value) {
    if (!admits(keywords, *value)) return true;
    return value->is_structured() &&
           std::ranges::any_of(shape.parts, [&](const Json* part) { return breaks(*part, *value); });
  });
}

}  // namespace quire::grammar
