#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"
#include "text/reply/event.h"
#include "text/reply/signatures.h"
#include "text/reply/toolbox.h"

namespace quire::testing {

struct JoinedCall {
  std::string name;
  std::string arguments;
  bool ended = true;

  bool operator==(const JoinedCall&) const = default;
};

inline ReplyFormat format_named(std::string_view name) {
  return {call_syntax_named(name)};
}

/// What a reply needs of `tools`, a list in OpenAI's shape.
inline std::shared_ptr<const ToolSignatures> signatures_of(std::string_view tools, const ReplyFormat& format = {}) {
  const Toolbox toolbox(std::make_shared<const Json>(parse_json(tools, "a test's tools", ErrorKind::bad_request)));
  return std::make_shared<const ToolSignatures>(toolbox, format);
}

/// A reply as a client puts it together.
struct JoinedReply {
  /// Stops the process if the events break their contract.
  void add(const ReplyEvents& events) {
    using Kind = ReplyEvent::Kind;
    for (const ReplyEvent& event : events) {
      check(utf8::is_valid(event.text), "an event's text is valid UTF-8");
      check(event.text.empty() == (event.kind == Kind::call_end), "only a call's end has no text");
      if (event.kind == Kind::content) content += event.text;
      if (event.kind == Kind::reasoning) reasoning += event.text;
      if (event.kind == Kind::call_begin) calls.push_back({event.text, "", false});
      if (event.kind != Kind::call_arguments && event.kind != Kind::call_end) continue;
      check(!calls.empty() && !calls.back().ended, "arguments and ends belong to an open call");
      calls.back().arguments += event.text;
      calls.back().ended = event.kind == Kind::call_end;
    }
  }

  bool operator==(const JoinedReply&) const = default;

  std::string content;
  std::vector<JoinedCall> calls;
  std::string reasoning;
};

inline std::ostream& operator<<(std::ostream& out, const JoinedReply& reply) {
  out << "reasoning «" << reply.reasoning << "» content «" << reply.content << "»";
  for (const JoinedCall& call : reply.calls) out << ' ' << call.name << call.arguments << (call.ended ? "" : "...");
  return out;
}

}  // namespace quire::testing
