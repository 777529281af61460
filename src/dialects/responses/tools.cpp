#include "dialects/responses/tools.h"

namespace quire::responses {
namespace {

bool is_callable(const Field& tool) {
  const std::string type = tool["type"].string();
  return type == "function" || type == "custom";
}

/// The grammar of a custom tool's text is not enforced, but the model is shown it.
std::optional<std::string> describe_custom(const Field& tool) {
  std::optional<std::string> description = tool["description"].optional_string();
  const Field grammar = tool["format"]["definition"];
  if (!grammar) return description;
  return fmt::format("{}\n\nThe {} follows this grammar:\n{}", description.value_or(""), kCustomArgument,
                     grammar.string());
}

}  // namespace

Tools::Tools(const std::vector<Field>& declared) {
  // Tools outside namespaces go first, since they have no other name to take.
  for (const Field& tool : declared) {
    if (is_callable(tool)) add(tool, "");
  }
  for (const Field& space : declared) {
    if (space["type"].string() != "namespace") continue;
    for (const Field& tool : space["tools"].items()) {
      if (is_callable(tool)) add(tool, read_tool_name(space["name"]));
    }
  }
}

void Tools::add(const Field& tool, const std::string& space) {
  const std::string own = read_tool_name(tool["name"]);
  if (names_.contains({space, own})) return;
  if (names_.size() == kMaxItems) tool.reject(fmt::format("is past the limit of {} tools", kMaxItems));
  const std::string name = functions_.contains(own) ? fmt::format("{}__{}", space, own) : own;
  if (functions_.contains(name)) tool["name"].reject("is the name of another tool, with its namespace and without");
  const bool custom = tool["type"].string() == "custom";
  if (custom) {
    functions_.add({name, describe_custom(tool), Field::parse(kCustomSchema).json()});
  } else {
    functions_.add({name, tool["description"].optional_string(), tool["parameters"].object(),
                    tool["strict"].boolean().value_or(false)});
  }
  client_tools_[name] = {own, space, custom};
  names_[{space, own}] = name;
}

std::string Tools::function_of(const Field& call) const {
  const auto found = names_.find({call["namespace"].optional_string().value_or(""), call["name"].string()});
  return found != names_.end() ? found->second : call["name"].string();
}

std::optional<std::string> Tools::find(const Field& reference) const {
  if (!is_callable(reference)) return std::nullopt;
  const std::string name = function_of(reference);
  return functions_.contains(name) ? name : functions_.require(reference["name"]);
}

}  // namespace quire::responses
