#include "chat/misses/miss_finder.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/interrupts.h"
#include "chat/generation.h"
#include "chat/text_offsets.h"

namespace quire {
namespace {

/// Computing this many tokens again is not worth a mention beside a change.
constexpr int kFewTokens = 16;

/// All images have the same tokens, so each one's own hash enters where it starts.
std::vector<std::uint64_t> hash_prefixes(const Prompt& prompt, std::span<const FieldHash> fields,
                                         const KeyedHash& keyed) {
  check_interrupts(sizeof(std::uint64_t) * prompt.tokens.size());
  std::vector<std::uint64_t> hashes(prompt.tokens.size() + 1, KeyedHash::kEmpty);
  auto start = prompt.image_starts.begin();
  auto field = fields.begin();
  for (std::size_t at = 0; at < prompt.tokens.size(); ++at) {
    hashes[at + 1] = keyed.extend(hashes[at], static_cast<std::uint64_t>(prompt.tokens[at]));
    if (start == prompt.image_starts.end() || std::cmp_not_equal(start->value(), at)) continue;
    field = std::ranges::find(field, fields.end(), FieldHash::Kind::image, &FieldHash::kind);
    hashes[at + 1] = keyed.extend(hashes[at + 1], (field++)->hash);
    ++start;
  }
  return hashes;
}

/// The character of `text` at which a token starts, if the prompt has that text there. A token that starts just before
/// the text, as with a space of the template's, counts as its first.
std::optional<int> offset_in(std::string_view text, std::span<const TokenId> tokens, int place,
                             const Tokenizer& tokenizer) {
  const std::string_view core = trimmed(text);
  if (core.empty()) return std::nullopt;
  int first = place;
  std::size_t before = 0;
  while (first > 0 && before < text.size()) before += tokenizer.bytes(tokens[--first]).size();
  const std::size_t leading = core.data() - text.data();
  const std::size_t reach = before + tokenizer.bytes(tokens[place]).size() + leading;
  const std::string shown = spell_start(tokens.subspan(first), reach + core.size(), tokenizer);
  const std::size_t found = shown.find(core, before - std::min(before, text.size() - leading));
  if (found > reach) return std::nullopt;
  std::size_t byte = before + leading - std::min(found, before + leading);
  while (byte > 0 && byte < text.size() && (text[byte] & 0xC0) == 0x80) --byte;
  return static_cast<int>(count_characters(text.substr(0, byte)));
}

}  // namespace

MissFinder::MissFinder(RequestHistory& history, Subject subject)
    : keyed_(history.keyed()),
      tokenizer_(subject.engine.tokenizer()),
      history_(history.of(subject.request.tenant)),
      recent_{subject.request.label, subject.model, static_cast<int>(subject.prompt.tokens.size())},
      may_reuse_(subject.engine.info().reuses_prefixes && !subject.is_scored),
      is_raw_(subject.conversation == nullptr) {
  if (!subject.engine.info().reuses_prefixes) return;
  const Prompt& prompt = subject.prompt;
  const int length = recent_.prompt_tokens;
  const bool is_long = length > subject.engine.info().short_context.value_or(kUnlimited);
  own_.scope = keyed_.of(
      fmt::format("{:d}{}\n{}\n{}", is_long, subject.model, subject.request.adapter, subject.request.cache_salt));
  own_.prompt_tokens = length;
  own_.history_tokens = prompt.chat.generation_prompt.value_or(TokenIndex(length)).value();

  std::optional<PromptFields> fields;
  if (!is_raw_) own_.fields = fields.emplace(*subject.conversation, subject.files, keyed_).hashes;
  const std::vector<std::uint64_t> hashes = hash_prefixes(prompt, own_.fields.messages, keyed_);
  own_.marks.reserve(prompt.chat.messages.size() + 3);
  for (const TokenIndex start : prompt.chat.messages) {
    if (start.value() < own_.history_tokens) own_.marks.push_back({start.value(), hashes[start.value()]});
  }
  for (const int end : {own_.history_tokens, length}) own_.marks.push_back({end, hashes[end]});
  computed_ = own_.marks.back();

  history_->read([&](const std::list<PastRequest>& earlier) {
    comparison_ = Comparison::of({own_, prompt.tokens, hashes, subject.conversation, fields ? &*fields : nullptr},
                                 earlier, keyed_, tokenizer_);
  });
  if (is_raw_) {
    if (!comparison_.changes.empty()) comparison_.changes.front().text = std::move(subject.text);
  } else if (const auto& starts = prompt.chat.messages;
             starts.size() > 1 &&
             std::ranges::count(subject.conversation->messages, Role::assistant, &Message::role) > 0) {
    last_turn_ = starts[starts.size() - 2].value();
  }
}

std::optional<CacheMiss> MissFinder::settle(std::span<const TokenId> tokens, const StreamUpdate& update) {
  std::optional<CacheMiss> miss = explain(tokens, update.cached_tokens, update.matched_tokens);
  if (miss) miss->missed_tokens = recent_.prompt_tokens - update.cached_tokens;
  recent_.cached_tokens = update.cached_tokens;
  recent_.miss = miss;
  history_->add_recent(std::move(recent_));
  if (!own_.marks.empty()) number_ = history_->add(std::move(own_), comparison_.replaced);
  comparison_ = {};
  return miss;
}

std::optional<CacheMiss> MissFinder::explain(std::span<const TokenId> tokens, int cached, int matched) const {
  using enum CacheMiss::Reason;
  if (!may_reuse_) return CacheMiss{disabled};
  // The last token's logits are always computed.
  const int most = static_cast<int>(tokens.size()) - 1;
  if (cached > 0 && cached >= most) return std::nullopt;
  const int expected = std::min(comparison_.shared_tokens, most);

  // The cache may hold what the history has not, as after a restart.
  const bool is_unrecorded =
      is_raw_ ? !comparison_.has_earlier && cached > 0 : cached > last_turn_ && expected + kFewTokens < last_turn_;
  if (is_unrecorded) return std::nullopt;

  if (comparison_.is_related && matched < expected) return CacheMiss{evicted};
  if (comparison_.changes.empty()) {
    if (!comparison_.is_related) return CacheMiss{is_new};
    return cached < expected ? std::optional(CacheMiss{checkpoint}) : std::nullopt;
  }
  const CacheMiss change = locate_change(tokens, matched);
  const bool shares_start = change.offset > 0 || (is_raw_ && matched > 1);
  if (!comparison_.is_related && !shares_start) return CacheMiss{is_new};
  // A chat's checkpoints lie between its messages, so going back within one is no more than the change costs anyway.
  return (is_raw_ ? matched : expected) - cached >= kFewTokens ? CacheMiss{checkpoint} : change;
}

CacheMiss MissFinder::locate_change(std::span<const TokenId> tokens, int place) const {
  const auto miss_at = [](const Comparison::Change& change, std::optional<int> offset) {
    return CacheMiss{
        .reason = CacheMiss::Reason::changed, .part = change.part, .param = change.param, .offset = offset};
  };
  for (const Comparison::Change& change : comparison_.changes) {
    if (const std::optional<int> offset = offset_in(change.text, tokens, place, tokenizer_))
      return miss_at(change, offset);
  }
  return miss_at(comparison_.changes.front(), std::nullopt);
}

void MissFinder::add_token(TokenId token) {
  if (const std::optional<TokenId> before = std::exchange(last_token_, token)) {
    computed_ = {computed_.tokens + 1, keyed_.extend(computed_.hash, static_cast<std::uint64_t>(*before))};
  }
}

void MissFinder::add_events(const ReplyEvents& events) {
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::content) reply_.content = keyed_.extend(reply_.content, event.text);
    if (event.kind == ReplyEvent::Kind::reasoning) reply_.reasoning = keyed_.extend(reply_.reasoning, event.text);
  }
}

void MissFinder::end_reply() {
  if (number_ != 0) history_->add_reply(number_, computed_, reply_);
}

void MissFinder::remember_pin() && {
  own_.is_pin = true;
  history_->add(std::move(own_), 0);
}

}  // namespace quire
