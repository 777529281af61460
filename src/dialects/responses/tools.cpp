#include "dialects/responses/tools.h"

namespace quire::responses {
namespace {

bool is_callable(const Field& tool) {
  const std::string type = tool["type"].string();
  return type == "function" || type == "custom";
}

/// A shell may be one of the server's containers, which there are none of.
const BuiltInTool* built_in_on_client(const Field& tool) {
  const Field place = tool["environment"]["type"];
  return place && place.string() != "local" ? nullptr : BuiltInTool::of_type(tool["type"].string());
}

}  // namespace

Tools::Tools(const std::vector<Field>& declared) {
  // Tools outside namespaces go first, since they have no other name to take.
  for (const Field& tool : declared) {
    if (is_callable(tool)) add(tool, "");
    if (const BuiltInTool* built_in = built_in_on_client(tool)) add_built_in(tool, *built_in);
  }
  for (const Field& space : declared) {
    if (space["type"].string() != "namespace") continue;
    for (const Field& tool : space["tools"].items()) {
      if (is_callable(tool)) add(tool, read_name(space["name"]));
    }
  }
}

void Tools::add(const Field& tool, const std::string& space) {
  const std::string own = read_name(tool["name"]);
  if (names_.contains({space, own})) return;
  if (names_.size() == kMaxItems) tool.reject(fmt::format("is past the limit of {} tools", kMaxItems));
  const std::string name = functions_.contains(own) ? fmt::format("{}__{}", space, own) : own;
  if (functions_.contains(name)) tool["name"].reject("is the name of another tool, with its namespace and without");
  const bool custom = tool["type"].string() == "custom";
  if (custom) {
    functions_.add(custom_function(name, tool["description"], tool["format"]["definition"]));
  } else {
    functions_.add({name, tool["description"].optional_string(), tool["parameters"].object(),
                    tool["strict"].boolean().value_or(false)});
    is_any_strict_by_default_ = is_any_strict_by_default_ || !tool["strict"];
  }
  client_tools_[name] = {own, space, custom};
  names_[{space, own}] = name;
  fields_.push_back(tool.path());
}

void Tools::add_built_in(const Field& tool, const BuiltInTool& built_in) {
  const std::string name(built_in.type);
  if (functions_.contains(name)) tool["type"].reject("is the name of another tool");
  functions_.add({name, std::string(built_in.description), Field::parse(built_in.schema).json(), true});
  client_tools_[name] = {.name = name, .built_in = &built_in};
  fields_.push_back(tool.path());
}

std::string Tools::function_of(const Field& call) const {
  const auto found = names_.find({call["namespace"].optional_string().value_or(""), call["name"].string()});
  return found != names_.end() ? found->second : call["name"].string();
}

std::optional<std::string> Tools::find(const Field& reference) const {
  if (built_in_on_client(reference) != nullptr) return functions_.require(reference["type"]);
  if (!is_callable(reference)) return std::nullopt;
  const std::string name = function_of(reference);
  return functions_.contains(name) ? name : functions_.require(reference["name"]);
}

}  // namespace quire::responses
