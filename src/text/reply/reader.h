#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/detokenizer.h"
#include "text/reply/parser.h"
#include "text/reply/value_checks.h"
#include "text/stop_filter.h"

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

/// Turns a reply's tokens into events as they come. Joined, the events are the same however the text is cut into
/// tokens: bytes wait while they may be part of a character or the start of a stop string.
///
/// Stop strings are looked for in the content only, unless that is held to JSON. The reply stops at the first token
/// that completes one. If it completes several, the one that starts first counts, and of those the shortest.
class ReplyReader {
 public:
  /// Ids that the format dictates are drawn from `id_seed`.
  ReplyReader(const Tokenizer& tokenizer, const ReplySpec& spec, ReplyTextOptions options, std::uint64_t id_seed = 0);

  /// The events that this token settles. Not to be called once stopped.
  ReplyEvents push(TokenId token);

  /// Ends the reply, and gives what was still waiting; half a character becomes U+FFFD. The reply is `cut` unless the
  /// model itself ended it.
  ReplyEvents finish(bool cut);

  /// The values that have ended since the last call, and that the spec wants checked.
  std::vector<FinishedValue> take_values() { return values_ ? values_->take() : std::vector<FinishedValue>(); }

  /// Whether the reply is over though the model would go on: at a stop string, or after the last call that it may make.
  bool stopped() const { return stopped_by() || (parser_ && parser_->stopped()); }

  /// The stop string that ended the reply.
  const std::optional<std::string>& stopped_by() const { return filter_.stopped_by(); }

  /// The tokens so far that were thoughts or their tags.
  int reasoning_tokens() const { return reasoning_tokens_; }

  /// Whether the reply holds calls, and each of them has had its `call_end`.
  bool called_tools() const { return calls_ended_ > 0 && calls_ended_ == calls_begun_; }

 private:
  // For a reply that is all content.
  std::string push_plain(TokenId token);
  std::string finish_plain();

  // For one that may hold thoughts or calls.
  ReplyEvents push_parsed(TokenId token);
  ReplyEvents finish_parsed(bool cut);
  void pass_on(ReplyEvents parsed, ReplyEvents& events);
  void filter(std::string_view content, bool last, ReplyEvents& events);
  std::string unused_id(const std::string& written);

  Tokenizer tokenizer_;
  Detokenizer detokenizer_;
  std::map<TokenId, std::string> special_markers_;
  std::optional<ReplyParser> parser_;  ///< None if the reply is all content.
  StopFilter filter_;
  std::optional<ValueCollector> values_;
  int min_tokens_;
  int tokens_ = 0;
  TokenId last_token_ = 0;
  int reasoning_tokens_ = 0;
  int calls_begun_ = 0;
  int calls_ended_ = 0;

  std::shared_ptr<const std::set<std::string>> earlier_ids_;
  std::set<std::string> ids_;
  std::uint64_t id_seed_;
};

}  // namespace quire
