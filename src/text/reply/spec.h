#pragma once

#include <memory>
#include <set>
#include <string>

#include "text/reply/format.h"

namespace quire {

class ToolSignatures;
struct ValueChecks;

/// All that is needed to read one chat's reply. By default it is all content, as a raw completion is.
/// It lives as long as the reply, so it is small, and refers to nothing of the request.
struct ReplySpec {
  ReplyFormat format;
  ReplyStart start = ReplyStart::turn;
  std::shared_ptr<const ToolSignatures> tools;  ///< Without any, nothing is a call.
  bool single_call = false;                     ///< The reply ends with its first call.

  /// A grammar prescribes its text, such as one JSON value. Inside that, nothing is a stop string or a call.
  bool has_set_answer = false;
  std::shared_ptr<const ValueChecks> checks;  ///< Or none.

  /// The ids in the chat so far, where the format dictates ids. A model that repeats one gets another.
  std::shared_ptr<const std::set<std::string>> used_ids;
  int earlier_calls = 0;  ///< In the chat so far.

  bool has_structure() const { return tools || format.thinks() || format.answer; }
};

}  // namespace quire
