#include "text/reply/toolbox.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "text/schema_references.h"

namespace quire {
namespace {

const Json* member_of(const Json* object, std::string_view key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

std::string_view string_of(const Json* json) {
  return json != nullptr && json->is_string() ? json->get_ref<const std::string&>() : std::string_view();
}

/// A walk through a schema's references and alternatives. It ends early where they are circular or very many.
class TypeSearch {
 public:
  explicit TypeSearch(const Json& root) : root_(root), id_(string_of(member_of(&root, "$id"))) {}

  ValueTypes of_property(std::string_view name) {
    for (const Json* object : with_branches(root_)) {
      const Json* property = member_of(member_of(object, "properties"), name);
      if (property == nullptr) property = member_of(object, "additionalProperties");
      if (property != nullptr) of_schema(*property);
    }
    return types_;
  }

  ValueTypes of_schema(const Json& schema) {
    for (const Json* branch : with_branches(schema)) add_types(*branch);
    return types_;
  }

 private:
  static constexpr std::size_t kMaxBranches = 64;

  std::vector<const Json*> with_branches(const Json& schema) const {
    std::vector<const Json*> found{&schema};
    const auto add = [&found](const Json* branch) {
      if (branch != nullptr && found.size() < kMaxBranches) found.push_back(branch);
    };
    for (std::size_t done = 0; done != found.size();) {
      const Json* next = found[done++];
      add(referent(*next));
      for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
        const Json* branches = member_of(next, keyword);
        if (branches == nullptr || !branches->is_array()) continue;
        for (const Json& branch : *branches) add(&branch);
      }
    }
    return found;
  }

  const Json* referent(const Json& schema) const {
    const Json* reference = member_of(&schema, "$ref");
    if (reference == nullptr || !reference->is_string()) return nullptr;
    const std::optional<std::string_view> pointer = local_pointer(string_of(reference), id_);
    const auto find_member = [](const Json& value, std::string_view name) { return member_of(&value, name); };
    return pointer ? follow_pointer(root_, *pointer, find_member) : nullptr;
  }

  void add_types(const Json& schema) {
    if (const Json* type = member_of(&schema, "type")) {
      // Iterating over a string gives the string itself.
      for (const Json& name : *type) add_type(string_of(&name));
    }
    if (const Json* values = member_of(&schema, "enum")) {
      for (const Json& value : *values) add_type(value.type_name());
    }
    if (const Json* value = member_of(&schema, "const")) add_type(value->type_name());
    if (const Json* nullable = member_of(&schema, "nullable")) types_.null |= *nullable == true;
  }

  void add_type(std::string_view name) {
    types_.string |= name == "string";
    types_.number |= name == "number" || name == "integer";
    types_.boolean |= name == "boolean";
    types_.null |= name == "null";
    types_.array |= name == "array";
    types_.object |= name == "object";
  }

  const Json& root_;
  std::string_view id_;
  ValueTypes types_;
};

}  // namespace

ValueTypes types_in(const Json& schema, const Json& root) {
  return TypeSearch(root).of_schema(schema);
}

Toolbox::Toolbox(std::shared_ptr<const Json> tools) : json_(std::move(tools)) {
  if (!json_->is_array()) return;
  for (std::size_t index = 0; index < json_->size(); ++index) {
    const Json* function = member_of(&(*json_)[index], "function");
    const Json* parameters = member_of(function, "parameters");
    const Json* strict = member_of(function, "strict");
    Tool tool{std::string(string_of(member_of(function, "name"))),
              std::string(string_of(member_of(function, "description"))),
              parameters != nullptr && parameters->is_object() ? parameters : nullptr,
              strict != nullptr && *strict == true, index};
    if (!tool.name.empty() && by_name_.emplace(tool.name, tools_.size()).second) tools_.push_back(std::move(tool));
  }
}

const Toolbox::Tool* Toolbox::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &tools_[found->second];
}

ValueTypes Toolbox::types_of(std::string_view tool, std::string_view argument) const {
  const Tool* found = find(tool);
  if (found == nullptr || found->parameters == nullptr) return {};
  return TypeSearch(*found->parameters).of_property(argument);
}

}  // namespace quire
