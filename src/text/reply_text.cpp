#include "text/reply_text.h"

#include <utility>

#include "base/error.h"

namespace quire {

ReplyText::ReplyText(Tokenizer tokenizer, ReplyTextOptions options)
    : include_stop_(options.include_stop),
      detokenizer_(std::move(tokenizer),
                   {.skip_special = options.skip_special, .continues_text = options.continues_text}),
      matcher_(std::move(options.stop)),
      settled_(matcher_.start()),
      tentative_(settled_),
      exempt_tokens_left_(options.min_tokens) {}

std::string ReplyText::push(TokenId token) {
  check(!stopped_by_, "a token was pushed after the reply had stopped");
  const std::size_t scanned = tail_.size();
  detokenizer_.push(token, tail_);
  if (exempt_tokens_left_ > 0) {
    --exempt_tokens_left_;
    exempt_bytes_ = settled_.offset + (tail_.size() - scanned) + detokenizer_.tentative().size();
  }
  std::string piece = release(scanned, false);
  // Ending the reply here is what makes the tentative text final.
  if (!stopped_by_ && tentative_text_stops()) piece += finish();
  return piece;
}

std::string ReplyText::finish() {
  if (stopped_by_) return {};
  const std::size_t scanned = tail_.size();
  detokenizer_.finish(tail_);
  return release(scanned, true);
}

/// Searches the tail from `scanned` on, and gives out what cannot be part of a stop string.
std::string ReplyText::release(std::size_t scanned, bool at_end) {
  const std::string_view fresh = std::string_view(tail_).substr(scanned);
  const std::optional<StopMatcher::Match> match = matcher_.read(fresh, settled_, exempt_bytes_);
  if (!fresh.empty()) tentative_ = settled_;

  std::size_t withheld = at_end ? 0 : settled_.undecided();
  if (match) {
    stopped_by_ = match->stop;
    withheld = settled_.offset - match->begin - (include_stop_ ? match->stop.size() : 0);
  }
  std::string piece = tail_.substr(released_, tail_.size() - withheld - released_);
  released_ += piece.size();
  // Dropping the front only when it is the larger part keeps the copying linear under a long stop string.
  if (released_ >= withheld) tail_.erase(0, std::exchange(released_, 0));
  return piece;
}

bool ReplyText::tentative_text_stops() {
  const std::string_view unread = detokenizer_.tentative().substr(tentative_.offset - settled_.offset);
  return matcher_.read(unread, tentative_, exempt_bytes_).has_value();
}

}  // namespace quire
