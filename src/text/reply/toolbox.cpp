#include "text/reply/toolbox.h"

#include <set>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"

namespace quire {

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
