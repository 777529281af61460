#include "text/tool_needs.h"

#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"

namespace quire {
namespace {

void give_default(Json& object, const char* key, Json value) {
  if (Json& member = object[key]; member.is_null()) member = std::move(value);
}

void fill_in_parameter(Json& schema, const ToolNeeds& needs) {
  check_interrupts();
  if (!schema.is_object()) return;
  if (needs.parameter_descriptions) give_default(schema, "description", "");
  if (needs.additional_properties && string_of(member_of(&schema, "type")) == "object") {
    give_default(schema, "additionalProperties", true);
  }
  if (const auto type = schema.find("type"); needs.no_null_type && type != schema.end() && type->is_array()) {
    std::erase_if(type->get_ref<Json::array_t&>(), [](const Json& name) { return string_of(&name) == "null"; });
  }
  // The templates that add a description to a string, as GPT-OSS's does, do the same with these defaults.
  const bool has_alternatives = schema.contains("enum") || schema.contains("oneOf");
  if (needs.description && has_alternatives && schema.contains("default") && !schema["default"].is_string()) {
    schema["default"] = schema["default"].dump();
  }
}

}  // namespace

void ToolNeeds::fill_in(Json& tools) const {
  for (Json& tool : tools) {
    check_interrupts();
    if (string_of(member_of(member_of(&tool, "function"), "name")).empty()) continue;
    Json& function = tool["function"];
    if (description && !function["description"].is_string()) function["description"] = "";
    if (parameters) give_default(function, "parameters", Json::object({{"type", "object"}}));
    const auto schema = function.find("parameters");
    if (schema == function.end() || !schema->is_object()) continue;
    if (parameters) give_default(*schema, "properties", Json::object());
    if (!schema->contains("properties")) continue;
    for (Json& property : (*schema)["properties"]) fill_in_parameter(property, *this);
  }
}

}  // namespace quire
