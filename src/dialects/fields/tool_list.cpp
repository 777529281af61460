#include "dialects/fields/tool_list.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

namespace quire {

ToolList::ToolList() : tools_(std::make_shared<Json>(Json::array())) {}

void ToolList::add(const Function& function) {
  Json& tool = tools_->emplace_back();
  tool["type"] = "function";
  Json& details = tool["function"];
  details["name"] = function.name;
  if (function.description) details["description"] = *function.description;
  if (function.parameters) details["parameters"] = *function.parameters;
  if (function.strict) details["strict"] = true;
  names_.insert(function.name);
}

void ToolList::add_as_it_is(const Field& tool) {
  const Field function = tool["function"];
  names_.insert(read_name(function.required()["name"]));
  function["description"].optional_string();
  function["parameters"].object();
  function["strict"].boolean();
  tools_->push_back(*tool.json());
}

std::string ToolList::require(const Field& name) const {
  if (!contains(name.string())) name.reject(fmt::format(R"(is "{:.64}", which is not among the tools)", name.string()));
  return name.string();
}

std::string read_name(const Field& name) {
  constexpr std::size_t kMaxBytes = 256;
  const std::string& text = name.string();
  const bool has_control = std::ranges::any_of(text, [](unsigned char letter) { return letter < ' '; });
  if (text.empty() || text.size() > kMaxBytes || has_control) {
    name.reject(fmt::format("must have from 1 to {} bytes, and no control characters", kMaxBytes));
  }
  return text;
}

Function custom_function(std::string name, const Field& description, const Field& grammar) {
  constexpr std::string_view kSchema =
      R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"]})";
  std::optional<std::string> text = description.optional_string();
  if (grammar) text = fmt::format("{}\n\nThe input follows this grammar:\n{}", text.value_or(""), grammar.string());
  return {std::move(name), std::move(text), Field::parse(kSchema).json()};
}

std::shared_ptr<const Json> custom_arguments(const std::string& input) {
  Json object;
  object["input"] = input;
  return std::make_shared<const Json>(std::move(object));
}

std::string custom_input(const std::string& arguments) {
  try {
    return Field::parse(arguments)["input"].string();
  } catch (const Error&) {
    return arguments;
  }
}

}  // namespace quire
