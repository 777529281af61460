#include "text/grammar/prepared_schema.h"

#include <vector>

#include <nlohmann/json.hpp>

#include "text/grammar/instance.h"
#include "text/grammar/string_formats.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsToPrepare = 4'000'000;

/// What each keyword of a schema must hold.
Json make_metaschema(bool has_old_tuples) {
  Json properties;
  const auto add = [&](std::initializer_list<const char*> keywords, const char* schema) {
    for (const char* keyword : keywords) properties[keyword] = Json::parse(schema);
  };
  add({"additionalItems", "additionalProperties", "contains", "contentSchema", "else", "if", "items", "not",
       "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"},
      R"({"$ref": "#"})");
  add({"allOf", "anyOf", "oneOf", "prefixItems"}, R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})");
  add({"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"},
      R"({"type": "object", "additionalProperties": {"$ref": "#"}})");
  add({"$comment", "$dynamicRef", "$id", "$recursiveRef", "$ref", "$schema", "contentEncoding", "contentMediaType",
       "description", "format", "pattern", "title"},
      R"({"type": "string"})");
  add({"$anchor", "$dynamicAnchor"}, R"({"type": "string", "pattern": "^[A-Za-z_][\\w.-]*$"})");
  add({"maxContains", "maxItems", "maxLength", "maxProperties", "minContains", "minItems", "minLength",
       "minProperties"},
      R"({"type": "integer", "minimum": 0})");
  add({"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"}, R"({"type": "number"})");
  add({"multipleOf"}, R"({"type": "number", "exclusiveMinimum": 0})");
  add({"deprecated", "readOnly", "uniqueItems", "writeOnly"}, R"({"type": "boolean"})");
  add({"enum", "examples"}, R"({"type": "array"})");
  add({"required"}, R"({"type": "array", "uniqueItems": true, "items": {"type": "string"}})");
  add({"$vocabulary"}, R"({"type": "object", "additionalProperties": {"type": "boolean"}})");
  add({"dependentRequired"}, R"({"type": "object", "additionalProperties": {"$ref": "#/properties/required"}})");
  add({"dependencies"},
      R"({"type": "object", "additionalProperties": {"anyOf": [{"$ref": "#"}, {"$ref": "#/properties/required"}]}})");
  add({"type"}, R"({"anyOf": [{"enum": ["null", "boolean", "integer", "number", "string", "array", "object"]},
      {"type": "array", "minItems": 1, "uniqueItems": true, "items": {"$ref": "#/properties/type/anyOf/0"}}]})");
  if (has_old_tuples) add({"items"}, R"({"anyOf": [{"$ref": "#"}, {"$ref": "#/properties/allOf"}]})");
  return {{"type", Json::array({"object", "boolean"})}, {"properties", std::move(properties)}};
}

}  // namespace

PreparedSchema::PreparedSchema(const Json& root, Allowance* whole) : root_(root) {
  Allowance allowance(kStepsToPrepare, whole);
  std::unordered_set<const Json*> seen;
  std::vector<const Json*> waiting;
  const auto add = [&](const Json& schema) {
    if (schema.is_object() && !schema.empty() && seen.insert(&schema).second) waiting.push_back(&schema);
  };
  try {
    index_.emplace(root, allowance);
    for (add(root); !waiting.empty();) {
      const Json& schema = *waiting.back();
      waiting.pop_back();
      allowance.spend(4 + schema.size());
      for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
        if (const Json* referent = prepare(schema, keyword, value, allowance)) add(*referent);
      }
      for_each_subschema(schema, add);
    }
  } catch (const Exhausted&) {
    return;  // A value that needs more than this is in doubt.
  }
}

const Json* PreparedSchema::prepare(const Json& schema, std::string_view keyword, const Json& value,
                                    Allowance& allowance) {
  const auto add_regex = [&](Regexes& regexes, std::string_view name, std::string_view pattern) {
    if (!regexes.contains(name)) regexes.emplace(name, Regex::compile(pattern, allowance));
  };
  if (keyword == "const") {
    identities_[&value] = {identity_of(value, allowance)};
  } else if (keyword == "enum" && value.is_array()) {
    std::unordered_set<std::string> identities;
    for (const Json& each : value) {
      allowance.spend(8);
      identities.insert(identity_of(each, allowance));
    }
    identities_[&value] = std::move(identities);
  } else if (keyword == "patternProperties" && value.is_object()) {
    for (const auto& member : value.get_ref<const Json::object_t&>()) add_regex(patterns_, member.first, member.first);
  }
  if (!value.is_string()) return nullptr;
  const auto& text = value.get_ref<const std::string&>();
  if (keyword == "pattern") add_regex(patterns_, text, text);
  if (const StringFormat* known = keyword == "format" ? find_string_format(text) : nullptr) {
    add_regex(formats_, text, known->pattern);
  }
  if (keyword != "$ref" && keyword != "$dynamicRef" && keyword != "$recursiveRef") return nullptr;
  return targets_[&value] = index_->resolve(schema, text, allowance).value;
}

const PreparedSchema* PreparedSchema::metaschema(std::string_view reference) {
  if (reference.ends_with('#')) reference.remove_suffix(1);
  const bool is_official =
      reference.starts_with("http://json-schema.org/draft") || reference.starts_with("https://json-schema.org/draft");
  const Draft draft = draft_named(reference);
  if (!is_official || !reference.ends_with("/schema") || draft == Draft::draft4) return nullptr;
  static const Json older_root = make_metaschema(true);
  static const Json latest_root = make_metaschema(false);
  static const PreparedSchema older(older_root);
  static const PreparedSchema latest(latest_root);
  return draft == Draft::draft2020 ? &latest : &older;
}

const Json* PreparedSchema::target(const Json& reference) const {
  const auto found = targets_.find(&reference);
  return found != targets_.end() ? found->second : nullptr;
}

const std::unordered_set<std::string>* PreparedSchema::identities(const Json& values) const {
  const auto found = identities_.find(&values);
  return found != identities_.end() ? &found->second : nullptr;
}

const Regex* PreparedSchema::pattern(std::string_view text) const {
  const auto found = patterns_.find(text);
  return found != patterns_.end() && found->second ? &*found->second : nullptr;
}

const Regex* PreparedSchema::format(std::string_view name) const {
  const auto found = formats_.find(name);
  return found != formats_.end() && found->second ? &*found->second : nullptr;
}

}  // namespace quire::grammar
