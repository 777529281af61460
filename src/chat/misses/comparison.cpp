#include "chat/misses/comparison.h"

#include <algorithm>
#include <tuple>

#include <fmt/format.h>

namespace quire {
namespace {

using FieldKind = FieldHash::Kind;
using Change = Comparison::Change;

/// A template may ignore a field that differs, so the first is not always the one.
constexpr std::size_t kMostChanges = 6;

/// What a template may write before a reply's thoughts.
constexpr std::size_t kLongestHeader = 256;

int count_shared_tokens(const ComparedRequest& request, const PastRequest& past) {
  const auto agrees = [&](const PromptMark& mark) {
    return std::cmp_less(mark.tokens, request.prefix_hashes.size()) && request.prefix_hashes[mark.tokens] == mark.hash;
  };
  const auto end = std::ranges::partition_point(past.marks, agrees);
  return end == past.marks.begin() ? 0 : std::prev(end)->tokens;
}

/// Of the fields with content, those that are equal and in the same place.
int count_equal_fields(const RequestHashes& own, const RequestHashes& past) {
  int count = 0;
  for (std::size_t at = 0; at < std::min(own.tools.size(), past.tools.size()); ++at) {
    count += own.tools[at] == past.tools[at] ? 1 : 0;
  }
  for (std::size_t at = 0; at < std::min(own.messages.size(), past.messages.size()); ++at) {
    const FieldHash& field = own.messages[at];
    count += field == past.messages[at] && field.kind != FieldKind::role && field.hash != 0 ? 1 : 0;
  }
  return count;
}

/// The one that shares the most tokens, then the most fields; and of those the latest.
const PastRequest* find_closest(const ComparedRequest& request, const std::list<PastRequest>& earlier) {
  const PastRequest* closest = nullptr;
  std::pair best(-1, -1);
  for (const PastRequest& past : earlier) {
    if (past.scope != request.own.scope) continue;
    const int tokens = count_shared_tokens(request, past);
    if (tokens < best.first) continue;
    const std::pair closeness(tokens, count_equal_fields(request.own.fields, past.fields));
    if (closeness <= best) continue;
    closest = &past;
    best = closeness;
  }
  return closest;
}

class ChatDifferences {
 public:
  ChatDifferences(const ComparedRequest& request, const PastRequest& past, int shared_tokens)
      : request_(request), own_(request.own.fields), past_(past), shared_tokens_(shared_tokens) {}

  std::vector<Change> find(const KeyedHash& keyed, const Tokenizer& tokenizer) && {
    if (shared_tokens_ < past_.prompt_tokens) {
      compare_tools();
      compare_settings();
      compare_messages();
    }
    const bool goes_on = own_.messages.size() >= past_.fields.messages.size();
    if (changes_.empty() && goes_on && shared_tokens_ < past_.marks.back().tokens) {
      shared_tokens_ < past_.history_tokens ? blame_template() : compare_reply(keyed, tokenizer);
    }
    return std::move(changes_);
  }

 private:
  const Message& message_of(std::size_t field) const {
    return request_.conversation->messages[request_.fields->sources[field].message];
  }

  void add(std::size_t field, std::string_view param, std::string_view text = {}) {
    const bool is_system = message_of(field).role == Role::system;
    changes_.push_back(
        {is_system ? CacheMiss::Part::system : CacheMiss::Part::messages, std::string(param), std::string(text)});
  }

  void add(std::size_t field) {
    add(field, request_.fields->sources[field].param, request_.fields->sources[field].text);
  }

  void compare_tools() {
    if (own_.tools == past_.fields.tools) return;
    const std::size_t at = std::ranges::mismatch(own_.tools, past_.fields.tools).in1 - own_.tools.begin();
    const std::vector<std::string>& names = request_.conversation->tool_fields;
    std::string param = at < names.size() ? names[at] : fmt::format("tools[{}]", at);
    changes_.push_back({CacheMiss::Part::tools, at < own_.tools.size() ? std::move(param) : "tools"});
  }

  void compare_settings() {
    const std::size_t at = std::ranges::mismatch(own_.settings, past_.fields.settings).in1 - own_.settings.begin();
    if (at < past_.fields.settings.size())
      changes_.push_back({CacheMiss::Part::settings, std::string(PromptFields::kSettings.at(at))});
  }

  /// As far as the two lists have the same shape.
  void compare_messages() {
    const std::vector<FieldHash>& past = past_.fields.messages;
    for (std::size_t at = 0; at < past.size() && changes_.size() < kMostChanges; ++at) {
      const bool ends_message = at == own_.messages.size() || own_.messages[at].kind == FieldKind::role;
      if (ends_message && past[at].kind != FieldKind::role) return add(at - 1, message_of(at - 1).field);
      if (at == own_.messages.size()) return;
      if (own_.messages[at] == past[at]) continue;
      add(at);
      if (own_.messages[at].kind != past[at].kind || ends_message) return;
    }
    // The last message has gained a part.
    if (past.size() < own_.messages.size() && own_.messages[past.size()].kind != FieldKind::role) add(past.size());
  }

  /// The same fields gave other tokens. Many templates drop thoughts once the user has spoken again.
  void blame_template() {
    std::optional<std::size_t> first_thoughts;
    for (std::size_t at = 0; at < past_.fields.messages.size(); ++at) {
      if (message_of(at).role == Role::user) first_thoughts.reset();
      if (own_.messages[at].kind == FieldKind::reasoning && own_.messages[at].hash != 0)
        first_thoughts = first_thoughts.value_or(at);
    }
    if (first_thoughts) return add(*first_thoughts, request_.fields->sources[*first_thoughts].param);
    changes_.push_back({CacheMiss::Part::settings});
  }

  /// A reply that comes back as it was written is no change, even if its text now gives other tokens.
  void compare_reply(const KeyedHash& keyed, const Tokenizer& tokenizer) {
    const std::size_t role = past_.fields.messages.size();
    const bool has_new_message = role < own_.messages.size() && own_.messages[role].kind == FieldKind::role;
    if (!past_.reply || !has_new_message || message_of(role).role != Role::assistant) return;
    const Message& message = message_of(role);
    const std::string_view thoughts = request_.fields->sources[role + 1].text;
    if (keyed.extend(KeyedHash::kEmpty, thoughts) != past_.reply->reasoning) return add(role + 1);
    const std::string shown =
        spell_start(request_.tokens.subspan(shared_tokens_), kLongestHeader + thoughts.size(), tokenizer);
    if (shown.find(trimmed(thoughts)) == std::string::npos)
      return add(role + 1, request_.fields->sources[role + 1].param);
    const bool has_text = role + 2 < own_.messages.size() && own_.messages[role + 2].kind == FieldKind::text;
    if (keyed.extend(KeyedHash::kEmpty, message.content) != past_.reply->content)
      return has_text ? add(role + 2) : add(role);
    if (shared_tokens_ < past_.prompt_tokens) add(role);
  }

  const ComparedRequest& request_;
  const RequestHashes& own_;
  const PastRequest& past_;
  int shared_tokens_;
  std::vector<Change> changes_;
};

}  // namespace

Comparison Comparison::of(const ComparedRequest& request, const std::list<PastRequest>& earlier, const KeyedHash& keyed,
                          const Tokenizer& tokenizer) {
  const PastRequest* past = find_closest(request, earlier);
  if (past == nullptr) return {};
  Comparison found{.has_earlier = true, .shared_tokens = count_shared_tokens(request, *past)};
  const RequestHashes& own = request.own.fields;
  const bool holds_prompt = found.shared_tokens >= past->prompt_tokens;
  found.is_related = holds_prompt || count_equal_fields(own, past->fields) > 0;
  if (request.conversation != nullptr && !past->fields.messages.empty()) {
    found.changes = ChatDifferences(request, *past, found.shared_tokens).find(keyed, tokenizer);
  } else if (!holds_prompt && request.conversation == nullptr) {
    found.changes.push_back({CacheMiss::Part::messages, "prompt"});
  }
  const std::vector<FieldHash>& messages = past->fields.messages;
  const bool holds_messages = !messages.empty() && own.tools == past->fields.tools &&
                              std::ranges::mismatch(messages, own.messages).in1 == messages.end();
  if ((holds_prompt || holds_messages) && !past->is_pin) found.replaced = past->number;
  return found;
}

std::string spell_start(std::span<const TokenId> tokens, std::size_t least, const Tokenizer& tokenizer) {
  std::string text;
  for (std::size_t at = 0; at < tokens.size() && text.size() < least; ++at) text += tokenizer.bytes(tokens[at]);
  return text;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

}  // namespace quire
