#include "text/reply/reader.h"

#include <utility>

#include "base/error.h"

namespace quire {
namespace {

ReplyEvents as_content(std::string text) {
  if (text.empty()) return {};
  return {{ReplyEvent::Kind::content, std::move(text)}};
}

}  // namespace

ReplyReader::ReplyReader(const Tokenizer& tokenizer, const ReplySpec& spec, ReplyTextOptions options,
                         std::uint64_t id_seed)
    : tokenizer_(tokenizer),
      detokenizer_(tokenizer, {.skip_special = options.skip_special,
                               .continues_text = options.continues_text || spec.start == ReplyStart::continued}),
      filter_(spec.has_set_answer ? StopMatcher() : std::move(options.stop), options.include_stop),
      min_tokens_(options.min_tokens),
      earlier_ids_(spec.used_ids),
      id_seed_(id_seed) {
  if (spec.checks) values_.emplace(spec.checks);
  if (!spec.has_structure()) return;
  const std::set<std::string> special = spec.format.special_markers(tokenizer);
  for (const std::string& marker : special) special_markers_.emplace(*tokenizer.find(marker), marker);
  parser_.emplace(spec, special);
}

ReplyEvents ReplyReader::push(TokenId token) {
  ++tokens_;
  last_token_ = token;
  ReplyEvents events = parser_ ? push_parsed(token) : as_content(push_plain(token));
  if (values_) values_->read(events);
  return events;
}

ReplyEvents ReplyReader::finish(bool cut) {
  ReplyEvents events = parser_ ? finish_parsed(cut) : as_content(finish_plain());
  if (values_) {
    values_->read(events);
    if (!cut) values_->finish(tokenizer_.is_special(last_token_) ? tokenizer_.bytes(last_token_) : "");
  }
  return events;
}

std::string ReplyReader::push_plain(TokenId token) {
  check(!stopped_by(), "a token was pushed after the reply had stopped");
  const bool exempt = tokens_ <= min_tokens_;
  std::string settled;
  detokenizer_.push(token, settled);
  std::string piece = filter_.push(settled, exempt);
  // Ending the reply here is what makes the tentative text final.
  if (!stopped_by() && filter_.would_stop(detokenizer_.tentative(), exempt)) piece += finish_plain();
  return piece;
}

std::string ReplyReader::finish_plain() {
  if (stopped_by()) return {};
  std::string settled;
  detokenizer_.finish(settled);
  return filter_.push(settled, false, true);
}

ReplyEvents ReplyReader::push_parsed(TokenId token) {
  const bool was_thinking = parser_->is_thinking();
  const auto marker = special_markers_.find(token);
  std::string text;
  marker == special_markers_.end() ? detokenizer_.push(token, text) : detokenizer_.finish(text);
  ReplyEvents events;
  pass_on(parser_->push(text), events);
  if (marker != special_markers_.end()) pass_on(parser_->push_special(marker->second), events);
  if (parser_->stopped()) filter("", true, events);
  if (was_thinking || parser_->is_thinking()) ++reasoning_tokens_;
  return events;
}

ReplyEvents ReplyReader::finish_parsed(bool cut) {
  std::string text;
  detokenizer_.finish(text);
  ReplyEvents events;
  pass_on(parser_->push(text), events);
  pass_on(parser_->finish(cut), events);
  filter("", true, events);
  return events;
}

void ReplyReader::pass_on(ReplyEvents parsed, ReplyEvents& events) {
  for (ReplyEvent& event : parsed) {
    const bool is_content = event.kind == ReplyEvent::Kind::content;
    filter(is_content ? event.text : "", !is_content, events);
    if (is_content || stopped_by()) continue;
    if (event.kind == ReplyEvent::Kind::call_end) ++calls_ended_;
    if (event.kind == ReplyEvent::Kind::call_begin) {
      ++calls_begun_;
      event.id = parser_->format().calls.dictates_ids() ? unused_id(event.id) : "";
    }
    events.push_back(std::move(event));
  }
}

void ReplyReader::filter(std::string_view content, bool last, ReplyEvents& events) {
  if (stopped_by()) return;
  std::string released = filter_.push(content, tokens_ <= min_tokens_, last);
  if (!released.empty()) events.push_back({ReplyEvent::Kind::content, std::move(released)});
}

std::string ReplyReader::unused_id(const std::string& written) {
  const bool is_used = ids_.contains(written) || (earlier_ids_ && earlier_ids_->contains(written));
  const bool will_do = parser_->format().calls.takes_id(written) && !is_used;
  return *ids_.insert(will_do ? written : short_id_for(fmt::format("{} {}", id_seed_, calls_begun_))).first;
}

}  // namespace quire
