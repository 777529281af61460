#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dialects/fields/field.h"
#include "dialects/fields/tool_list.h"
#include "dialects/responses/built_in_tools.h"

namespace quire::responses {

/// A tool as its client knows it.
struct ClientTool {
  std::string name;
  std::string space;    ///< Its namespace, or empty.
  bool custom = false;  ///< It takes free text.
  const BuiltInTool* built_in = nullptr;
};

/// A model sees only a flat list of functions. This makes one of a request's tools, and translates their names.
///
/// A tool in a namespace keeps its own name unless another has that, and then is `namespace__name`. Tools that would
/// run on OpenAI's servers, such as `web_search`, are left out.
class Tools {
 public:
  /// Throws Error(bad_request).
  explicit Tools(const std::vector<Field>& declared);

  std::shared_ptr<const Json> functions() const { return functions_.json(); }

  /// Whether a function says nothing of `strict`, and so follows its schema as far as that can be enforced.
  bool is_any_strict_by_default() const { return is_any_strict_by_default_; }

  /// The function's name for the tool that a call names by `name` and `namespace`, whether or not it is declared.
  std::string function_of(const Field& call) const;

  /// The same for a declared tool that `tool_choice` refers to; or nothing, for one that would run on the server.
  std::optional<std::string> find(const Field& reference) const;

  /// By their functions' names.
  const std::map<std::string, ClientTool>& client_tools() const { return client_tools_; }

  /// Where the request has each of the functions.
  const std::vector<std::string>& fields() const { return fields_; }

 private:
  void add(const Field& tool, const std::string& space);
  void add_built_in(const Field& tool, const BuiltInTool& built_in);

  ToolList functions_;
  std::vector<std::string> fields_;
  bool is_any_strict_by_default_ = false;
  std::map<std::string, ClientTool> client_tools_;
  std::map<std::pair<std::string, std::string>, std::string> names_;  ///< By namespace and name.
};

}  // namespace quire::responses
