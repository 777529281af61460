#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/reply/event.h"
#include "text/reply/spec.h"
#include "text/reply/value_checks.h"
#include "text/reply_text.h"

namespace quire {

/// Turns a reply's tokens into events as they come. Joined, the events are the same however the text is cut into
/// tokens. Stop strings are looked for in the content only, unless that is held to JSON.
class ReplyReader {
 public:
  /// Ids that the format dictates are drawn from `id_seed`.
  ReplyReader(const Tokenizer& tokenizer, const ReplySpec& spec, ReplyTextOptions options, std::uint64_t id_seed = 0);
  ReplyReader(ReplyReader&&) noexcept;
  ~ReplyReader();

  /// The events that this token settles. Not to be called once stopped.
  ReplyEvents push(TokenId token);

  /// Ends the reply, and gives what was still waiting. It is `cut` unless the model itself ended it.
  ReplyEvents finish(bool cut);

  /// The values that have ended since the last call, and that the spec wants checked.
  std::vector<FinishedValue> take_values();

  /// Whether the reply is over though the model would go on: at a stop string, or after the last call that it may make.
  bool stopped() const;

  /// The stop string that ended the reply.
  const std::optional<std::string>& stopped_by() const;

  /// The tokens so far that were thoughts or their tags.
  int reasoning_tokens() const;

  /// Whether the reply holds calls, and each of them has had its `call_end`.
  bool called_tools() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace quire
