#include "text/reply/reader.h"

#include <map>
#include <utility>

#include <fmt/core.h>

#include "text/reply/parser.h"

namespace quire {
namespace {

using SpecialMarkers = std::map<TokenId, std::string>;

SpecialMarkers find_special_markers(const ReplyFormat& format, const Tokenizer& tokenizer) {
  SpecialMarkers special;
  for (std::string& marker : format.markers()) {
    const std::optional<TokenId> token = tokenizer.find(marker);
    if (token && tokenizer.is_special(*token)) special.emplace(*token, std::move(marker));
  }
  return special;
}

std::set<std::string> spellings_of(const SpecialMarkers& special) {
  std::set<std::string> spellings;
  for (const auto& [token, spelling] : special) spellings.insert(spelling);
  return spellings;
}

/// Reads a reply that may hold thoughts or calls.
class StructuredReply {
 public:
  StructuredReply(const Tokenizer& tokenizer, const ReplySpec& spec, ReplyTextOptions options, std::uint64_t id_seed)
      : special_(find_special_markers(spec.format, tokenizer)),
        detokenizer_(tokenizer, {.skip_special = options.skip_special, .continues_text = options.continues_text}),
        parser_(spec, spellings_of(special_)),
        filter_(std::move(options.stop), options.include_stop),
        min_tokens_(options.min_tokens),
        dictates_ids_(spec.format.is_mistral()),
        earlier_ids_(spec.used_ids),
        id_seed_(id_seed) {}

  ReplyEvents push(TokenId token) {
    ++tokens_;
    const bool was_thinking = parser_.is_thinking();
    const auto marker = special_.find(token);
    std::string text;
    marker == special_.end() ? detokenizer_.push(token, text) : detokenizer_.finish(text);
    ReplyEvents events;
    pass_on(parser_.push(text), events);
    if (marker != special_.end()) pass_on(parser_.push_special(marker->second), events);
    if (parser_.stopped()) filter("", true, events);
    if (was_thinking || parser_.is_thinking()) ++reasoning_tokens_;
    return events;
  }

  ReplyEvents finish(bool cut) {
    std::string text;
    detokenizer_.finish(text);
    ReplyEvents events;
    pass_on(parser_.push(text), events);
    pass_on(parser_.finish(cut), events);
    filter("", true, events);
    return events;
  }

  bool stopped() const { return parser_.stopped() || stopped_by(); }
  const std::optional<std::string>& stopped_by() const { return filter_.stopped_by(); }
  int reasoning_tokens() const { return reasoning_tokens_; }
  bool called_tools() const { return calls_ended_ > 0 && calls_ended_ == calls_begun_; }

 private:
  void pass_on(ReplyEvents parsed, ReplyEvents& events) {
    for (ReplyEvent& event : parsed) {
      const bool is_content = event.kind == ReplyEvent::Kind::content;
      filter(is_content ? event.text : "", !is_content, events);
      if (is_content || stopped_by()) continue;
      if (event.kind == ReplyEvent::Kind::call_end) ++calls_ended_;
      if (event.kind == ReplyEvent::Kind::call_begin) {
        ++calls_begun_;
        event.id = dictates_ids_ ? unused_id(event.id) : "";
      }
      events.push_back(std::move(event));
    }
  }

  void filter(std::string_view content, bool last, ReplyEvents& events) {
    if (stopped_by()) return;
    std::string released = filter_.push(content, tokens_ <= min_tokens_, last);
    if (!released.empty()) events.push_back({ReplyEvent::Kind::content, std::move(released)});
  }

  std::string unused_id(const std::string& written) {
    const bool is_used = ids_.contains(written) || (earlier_ids_ && earlier_ids_->contains(written));
    const bool will_do = is_mistral_id(written) && !is_used;
    return *ids_.insert(will_do ? written : mistral_id_for(fmt::format("{} {}", id_seed_, calls_begun_))).first;
  }

  SpecialMarkers special_;
  Detokenizer detokenizer_;
  ReplyParser parser_;
  StopFilter filter_;
  int min_tokens_;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int calls_begun_ = 0;
  int calls_ended_ = 0;

  bool dictates_ids_;
  std::shared_ptr<const std::set<std::string>> earlier_ids_;
  std::set<std::string> ids_;
  std::uint64_t id_seed_;
};

ReplyEvents as_content(std::string text) {
  if (text.empty()) return {};
  return {{ReplyEvent::Kind::content, std::move(text)}};
}

}  // namespace

struct ReplyReader::State {
  Tokenizer tokenizer;
  TokenId last_token = 0;
  std::optional<ValueCollector> values;

  /// Exactly one is set.
  std::optional<ReplyText> text;
  std::optional<StructuredReply> structured;
};

ReplyReader::ReplyReader(const Tokenizer& tokenizer, const ReplySpec& spec, ReplyTextOptions options,
                         std::uint64_t id_seed)
    : state_(std::make_unique<State>()) {
  state_->tokenizer = tokenizer;
  if (spec.checks) state_->values.emplace(spec.checks);
  if (spec.answers_in_json) options.stop = {};
  options.continues_text |= spec.start == ReplyStart::continued;
  if (spec.has_structure()) {
    state_->structured.emplace(tokenizer, spec, std::move(options), id_seed);
  } else {
    state_->text.emplace(tokenizer, std::move(options));
  }
}

ReplyReader::ReplyReader(ReplyReader&&) noexcept = default;
ReplyReader::~ReplyReader() = default;

ReplyEvents ReplyReader::push(TokenId token) {
  state_->last_token = token;
  ReplyEvents events = state_->text ? as_content(state_->text->push(token)) : state_->structured->push(token);
  if (state_->values) state_->values->read(events);
  return events;
}

ReplyEvents ReplyReader::finish(bool cut) {
  ReplyEvents events = state_->text ? as_content(state_->text->finish()) : state_->structured->finish(cut);
  if (state_->values) {
    state_->values->read(events);
    const bool is_end_token = state_->tokenizer.is_special(state_->last_token);
    if (!cut) state_->values->finish(is_end_token ? state_->tokenizer.bytes(state_->last_token) : "");
  }
  return events;
}

std::vector<FinishedValue> ReplyReader::take_values() {
  return state_->values ? state_->values->take() : std::vector<FinishedValue>();
}

bool ReplyReader::stopped() const {
  return state_->text ? stopped_by().has_value() : state_->structured->stopped();
}

const std::optional<std::string>& ReplyReader::stopped_by() const {
  return state_->text ? state_->text->stopped_by() : state_->structured->stopped_by();
}

int ReplyReader::reasoning_tokens() const {
  return state_->text ? 0 : state_->structured->reasoning_tokens();
}

bool ReplyReader::called_tools() const {
  return state_->structured && state_->structured->called_tools();
}

}  // namespace quire
