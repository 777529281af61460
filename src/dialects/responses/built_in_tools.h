#pragma once

#include <string>
#include <string_view>

#include "dialects/fields/field.h"

namespace quire::responses {

/// A tool that OpenAI's models know by heart, and that the client runs. Other models are given it as a function, whose
/// name is the tool's type and whose arguments are one member of its call.
struct BuiltInTool {
  /// Null for any other.
  static const BuiltInTool* of_type(std::string_view type);

  /// For an item of the type TYPE_call, and for one of the type TYPE_call_output.
  static const BuiltInTool* of_call(std::string_view item_type);
  static const BuiltInTool* of_output(std::string_view item_type);

  std::string_view type;
  std::string_view id_prefix;
  std::string_view member;
  std::string_view unfinished;  ///< That member, until the call is whole.
  std::string_view description;
  std::string_view schema;
  std::string (*read_output)(const Field& item);  ///< What the model is told of a call's result.
};

}  // namespace quire::responses
