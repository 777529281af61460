#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "dialects/fields/field.h"

namespace quire {

struct Function {
  std::string name;
  std::optional<std::string> description;
  std::shared_ptr<const Json> parameters;  ///< None means that it takes no arguments.
  bool strict = false;
};

/// Gathers a request's tools in the shape that templates expect, which is that of chat completions.
class ToolList {
 public:
  ToolList();

  void add(const Function& function);

  /// For a tool that has this shape already. Throws Error(bad_request) if it does not.
  void add_as_it_is(const Field& tool);

  bool contains(const std::string& name) const { return names_.contains(name); }

  /// Gives the name. Throws Error(bad_request) unless a tool has it.
  std::string require(const Field& name) const;

  /// None if there are no tools.
  std::shared_ptr<const Json> json() const { return names_.empty() ? nullptr : tools_; }

 private:
  std::shared_ptr<Json> tools_;
  std::set<std::string> names_;
};

/// Throws Error(bad_request) unless it is a short line of text.
std::string read_name(const Field& name);

// A custom tool takes free text. A model is given it as a function with one argument.

/// `grammar` is that of the text, if there is one. It is not enforced, but the model is shown it.
Function custom_function(std::string name, const Field& description, const Field& grammar);

std::shared_ptr<const Json> custom_arguments(const std::string& input);

/// Arguments of another shape are passed on, for the tool to complain of.
std::string custom_input(const std::string& arguments);

}  // namespace quire
