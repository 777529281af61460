#pragma once

#include <optional>
#include <string>

#include "text/probe/replies.h"

namespace quire::template_probe {

struct DerivedLayout {
  CallLayout layout;
  std::string turn_end;  ///< The unit that follows the calls.
};

/// The layout in which the template renders calls, if it seems to have one. Whether that holds for any call but the
/// probe's remains to be seen.
std::optional<DerivedLayout> derive_layout(const Replies& replies, bool renders_parallel_calls);

}  // namespace quire::template_probe
