#pragma once

#include "formats/json.h"

namespace quire {

/// What a template needs of a tool, beyond what a valid one must have.
struct ToolNeeds {
  static constexpr ToolNeeds all() { return {true, true, true, true, true}; }

  /// Fits a list of tools in OpenAI's shape. What it adds says nothing.
  void fill_in(Json& tools) const;

  bool operator==(const ToolNeeds&) const = default;

  bool description = false;
  bool parameters = false;
  bool parameter_descriptions = false;
  bool additional_properties = false;  ///< Of a parameter that is an object.
  bool no_null_type = false;           ///< It cannot show `null` in a list of types.
};

}  // namespace quire
