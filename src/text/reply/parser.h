#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "text/reply/event.h"
#include "text/reply/spec.h"

namespace quire {

/// Parses a reply's text as it comes, in linear time. Joined, the events are the same however the text is cut. Text
/// that is not a well-formed call is content. docs/reference/limits.md gives the limits.
class ReplyParser {
 public:
  /// Of the format's markers, the `special` ones count only when they come through `push_special`.
  explicit ReplyParser(ReplySpec spec, const std::set<std::string>& special = {});
  ReplyParser(ReplyParser&&) noexcept;
  ~ReplyParser();

  /// Each gives the events that it settles. `text` must be valid UTF-8. A `call_begin` has the id that the model wrote.
  ReplyEvents push(std::string_view text);
  ReplyEvents push_special(std::string_view spelling);

  /// The reply is `cut` unless the model itself ended it.
  ReplyEvents finish(bool cut);

  const ReplyFormat& format() const;
  bool is_thinking() const;

  /// Whether the model has gone on after the last call that it may make. Nothing more is reported then.
  bool stopped() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace quire
