#pragma once

#include "dialects/fields/field.h"
#include "dialects/fields/tool_list.h"

namespace quire::anthropic {

/// The function that stands for a tool which Anthropic's models know by heart, and which the client runs: `bash_DATE`
/// or `text_editor_DATE`. Throws Error(bad_request) for any other type.
Function built_in_function(const Field& tool);

}  // namespace quire::anthropic
