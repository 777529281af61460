#include "text/reply/toolbox.h"

#include <set>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"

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

}  // namespace

Toolbox::Toolbox(std::shared_ptr<const Json> tools) : json_(std::move(tools)) {
  if (!json_->is_array()) return;
  std::set<std::string> names;
  for (std::size_t index = 0; index < json_->size(); ++index) {
    check_interrupts();
    const Json* function = member_of(&(*json_)[index], "function");
    const Json* parameters = member_of(function, "parameters");
    const Json* strict = member_of(function, "strict");
    Tool tool{std::string(string_of(member_of(function, "name"))),
              std::string(string_of(member_of(function, "description"))),
              parameters != nullptr && parameters->is_object() ? parameters : nullptr,
              strict != nullptr && *strict == true, index};
    if (!tool.name.empty() && names.insert(tool.name).second) tools_.push_back(std::move(tool));
  }
}

}  // namespace quire
