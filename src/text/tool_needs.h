#pragma once

#include "formats/json.h"

namespace quire {

/// What a template fails without, though a tool need not have it.
struct ToolNeeds {
  static constexpr ToolNeeds all() { return {true, true, true, true}; }

  /// Adds what is needed and missing to a list of tools in OpenAI's shape, with values that say nothing.
  void fill_in(Json& tools) const;

  bool operator==(const ToolNeeds&) const = default;

  bool description = false;
  bool parameters = false;
  bool parameter_descriptions = false;
  bool additional_properties = false;  ///< Of a parameter that is an object.
};

}  // namespace quire
