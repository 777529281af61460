#include "text/reply_text.h"

#include <utility>

#include "base/error.h"

namespace quire {

ReplyText::ReplyText(Tokenizer tokenizer, ReplyTextOptions options)
    : detokenizer_(std::move(tokenizer),
                   {.skip_special = options.skip_special, .continues_text = options.continues_text}),
      filter_(std::move(options.stop), options.include_stop),
      exempt_tokens_left_(options.min_tokens) {}

std::string ReplyText::push(TokenId token) {
  check(!stopped_by(), "a token was pushed after the reply had stopped");
  const bool exempt = exempt_tokens_left_ > 0;
  if (exempt) --exempt_tokens_left_;
  std::string settled;
  detokenizer_.push(token, settled);
  std::string piece = filter_.push(settled, exempt);
  // Ending the reply here is what makes the tentative text final.
  if (!stopped_by() && filter_.would_stop(detokenizer_.tentative(), exempt)) piece += finish();
  return piece;
}

std::string ReplyText::finish() {
  if (stopped_by()) return {};
  std::string settled;
  detokenizer_.finish(settled);
  return filter_.push(settled, false, true);
}

}  // namespace quire
