#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "formats/json.h"

namespace quire {

/// The functions that a chat offers. Immutable, so any thread may use it.
class Toolbox {
 public:
  struct Tool {
    std::string name;
    std::string description;
    const Json* parameters = nullptr;  ///< Their schema, if the tool gives one.
    bool strict = false;
    std::size_t index = 0;  ///< In the request's list.
  };

  /// Takes a list in OpenAI's shape. Entries that name no function, or one named before, are passed over.
  explicit Toolbox(std::shared_ptr<const Json> tools);

  const std::vector<Tool>& tools() const { return tools_; }

 private:
  std::shared_ptr<const Json> json_;
  std::vector<Tool> tools_;
};

}  // namespace quire
