#pragma once

#include <optional>
#include <string>

#include "text/detokenizer.h"
#include "text/stop_filter.h"
#include "text/tokenizer.h"

namespace quire {

struct ReplyTextOptions {
  StopMatcher stop;
  bool include_stop = false;  ///< Keeps the matched stop string in the text.
  bool skip_special = true;
  int min_tokens = 0;  ///< A stop string that is completed by one of the first `min_tokens` tokens does not count.

  /// Whether the reply continues a text (a raw completion) or starts one (a chat message). At the start of a text, a
  /// SentencePiece-style decoder drops the leading space.
  bool continues_text = false;
};

/// Turns a reply's tokens into text as they come. The pieces are valid UTF-8, and add up to the same text however the
/// reply is read: bytes wait while they may be part of a character or the start of a stop string.
///
/// The reply stops at the first token that completes a stop string. If it completes several, the one that starts first
/// counts, and of those the shortest.
class ReplyText {
 public:
  ReplyText(Tokenizer tokenizer, ReplyTextOptions options);

  /// The text that this token settles, which may be empty. Not to be called once stopped.
  std::string push(TokenId token);

  /// Ends the reply, and gives what was still waiting. Half a character becomes U+FFFD.
  std::string finish();

  /// The stop string that ended the reply.
  const std::optional<std::string>& stopped_by() const { return filter_.stopped_by(); }

 private:
  Detokenizer detokenizer_;
  StopFilter filter_;
  int exempt_tokens_left_;
};

}  // namespace quire
