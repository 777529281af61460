#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace quire {

/// The kinds of JSON value that a schema allows.
struct ValueTypes {
  bool string = false;
  bool number = false;
  bool boolean = false;
  bool null = false;
  bool array = false;
  bool object = false;
};

/// Those of `schema`, whose references lead into `root`. None at all if it does not say.
ValueTypes types_in(const Json& schema, const Json& root);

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

  /// Takes a list in OpenAI's shape. Entries that name no function are passed over.
  explicit Toolbox(std::shared_ptr<const Json> tools);

  const std::vector<Tool>& tools() const { return tools_; }
  const Tool* find(std::string_view name) const;

  /// None at all if the schema does not say.
  ValueTypes types_of(std::string_view tool, std::string_view argument) const;

 private:
  std::shared_ptr<const Json> json_;
  std::vector<Tool> tools_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
};

}  // namespace quire
