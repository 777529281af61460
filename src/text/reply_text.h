#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer.h"

namespace quire {

struct ReplyTextOptions {
  std::vector<std::string> stop;  ///< None may be empty.
  bool include_stop = false;      ///< Keeps the matched stop string in the text.
  bool skip_special = true;
  int min_tokens = 0;  ///< A stop string that is completed by one of the first `min_tokens` tokens does not count.

  /// Whether the reply continues a text (a raw completion) or starts one (a chat message). At the start of a text, a
  /// SentencePiece-style decoder drops the leading space.
  bool continues_text = false;
};

/// Turns a reply's tokens into text as they come. The pieces are valid UTF-8, and add up to the same text however the
/// reply is read: bytes wait while they may be part of a character or the start of a stop string.
class ReplyText {
 public:
  ReplyText(Tokenizer tokenizer, ReplyTextOptions options);

  /// The text that this token settles, which may be empty. Not to be called once stopped.
  std::string push(TokenId token);

  /// Ends the reply, and gives what was still waiting. Half a character becomes U+FFFD.
  std::string finish();

  /// The stop string that ended the reply.
  const std::optional<std::string>& stopped_by() const;
};

}  // namespace quire
