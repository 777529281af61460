#include "text/probe/calls.h"

#include <algorithm>
#include <utility>

#include "text/probe/call_layout.h"
#include "text/probe/replies.h"
#include "text/reply/markup.h"

namespace quire::template_probe {
namespace {

/// A message with calls, and how the template renders it.
class RenderedCalls {
 public:
  RenderedCalls(const Replies& replies, const std::vector<Json>& arguments, std::string_view text = "")
      : text_(text), reply_(replies.from(replies.probe().chat({replies.probe().calls(arguments, text)}))) {
    for (const Json& each : arguments) calls_.push_back({std::string(kTools[calls_.size() % std::size(kTools)]), each});
  }

  /// Whether the format's parser gets the calls back, with no text before them but the message's, if that is shown.
  bool survive(const ReplyFormat& format, const std::set<std::string>& special = {}) const {
    const auto is_triggered = [this](const CallLayout& layout) { return reply::holds(reply_, layout.trigger()); };
    if (std::ranges::none_of(format.calls.layouts, is_triggered)) return false;
    const ReadBack read = read_back(format, ReplyStart::turn, reply_, calls_.size(), special);
    const std::string_view content = reply::trimmed(read.content);
    return read.calls == calls_ && (content.empty() || content == text_);
  }

 private:
  std::string_view text_;
  std::string reply_;
  std::vector<ReadBack::Call> calls_;
};

/// The known syntax in which the simplest of calls can be read. Its own layout counts before those that it tolerates.
const CallSyntax* known_syntax_of(const Replies& replies, ReplyFormat format) {
  // Some templates put quotes around no value, and some around all.
  const RenderedCalls with_text(replies, {argument(kTextKey, kPassed)});
  const RenderedCalls with_number(replies, {argument(kNumberKey, kNumber)});
  for (const bool tolerates : {false, true}) {
    for (const KnownSyntax& known : known_syntaxes()) {
      if (known.syntax.is_harmony() || known.syntax.is_plain()) continue;
      format.calls = known.syntax;
      if (!tolerates) format.calls.layouts.resize(1);
      if (with_text.survive(format) || with_number.survive(format)) return &known.syntax;
    }
  }
  return nullptr;
}

/// Whether calls of all kinds survive: with values of each type, with no arguments, several at once, and after text.
bool all_calls_survive(const Replies& replies, const ReplyFormat& format, const Tokenizer& tokenizer) {
  // It has no quote, since some templates escape none though their models do.
  Json rich = argument(kTextKey, fmt::format("{}, <é> &\n007", kPassed));
  rich[kNumberKey] = kNumber;
  rich[kListKey] = parse(R"([true, {"k": "v"}])");
  rich[kFlagKey] = false;
  std::vector<Json> arguments{rich};
  if (!format.calls.layout().is_single) arguments.insert(arguments.end(), {Json::object(), argument(kTextKey, "12")});
  const std::set<std::string> special = format.special_markers(tokenizer);
  return RenderedCalls(replies, arguments).survive(format, special) &&
         (format.calls.layout().is_bare() || RenderedCalls(replies, {rich}, kAnswered).survive(format, special));
}

/// What stands before the first call: after text, after thoughts, and at the start of a reply that does not think.
void find_gaps(const Prober& given, const Replies& replies, ReplyFormat& format) {
  const Prober& probe = replies.probe();
  CallSyntax& syntax = format.calls;
  const std::string trigger = syntax.layout().trigger();
  const auto gap_in = [&](std::string_view text) -> std::optional<std::string> {
    const std::string_view calls = replies.past_empty_blocks(text);
    if (!calls.starts_with(trigger)) return std::nullopt;
    return std::string(text.substr(0, text.size() - calls.size()));
  };

  const std::string with_text = replies.from(probe.chat({probe.call(kAnswered)}));
  if (const auto gap = gap_in(text_after(with_text, kAnswered))) syntax.after_text = reply::trailing_space(*gap);
  if (format.think) {
    const std::string with_thoughts = replies.from(probe.chat({probe.with_thoughts(probe.call())}));
    syntax.after_thoughts = gap_in(text_after(text_after(with_thoughts, kThought), format.think->close));
  }

  const Prober unthinking = given.thinking(false);
  const std::string prompt = unthinking.render_rest({probe.user()});
  // Quire closes such a block itself, and history has none.
  if (format.start_after(prompt) == ReplyStart::thoughts) return;
  const std::string history = unthinking.render_rest(probe.chat({probe.call()}));
  if (history.starts_with(prompt)) {
    syntax.at_start = gap_in(std::string_view(history).substr(prompt.size())).value_or("");
  } else {
    syntax.at_start = reply::trailing_space(gap_in(replies.from(probe.chat({probe.call()}))).value_or(""));
  }
}

}  // namespace

std::optional<CallSyntax> syntax_of_rendered_calls(const Prober& given, const Tokenizer& tokenizer,
                                                   TemplateTraits& traits) {
  const Prober probe = given.thinking(true);
  ReplyFormat format = traits.format;
  const Replies replies(probe, traits.format);
  const CallSyntax* known = known_syntax_of(replies, format);

  std::optional<DerivedLayout> derived = derive_layout(replies, traits.renders_parallel_calls);
  if (derived) {
    format.calls = {.layouts = {derived->layout}};
    if (!all_calls_survive(replies, format, tokenizer)) derived.reset();
  }
  if (!derived && known == nullptr) return std::nullopt;

  format.calls = known != nullptr ? *known : CallSyntax{.name = "derived"};
  if (format.calls.ids == CallIds::any) format.calls.ids = traits.format.calls.ids;
  if (derived) {
    // A model may make several calls where its template renders only one.
    if (derived->layout.is_single && known != nullptr) derived->layout.separator = known->layout().separator;
    format.calls.layouts.insert(format.calls.layouts.begin(), derived->layout);
    // Where each call is a message of its own, the prompt has written the header of the first.
    const std::string_view header = reply::last_unit(replies.header());
    if (reply::is_tag(header) && derived->layout.opening.empty() && derived->layout.head.starts_with(header)) {
      format.calls.layouts.emplace_back(std::move(derived->layout)).head.erase(0, header.size());
    }
    traits.format.turn_ends.push_back(std::move(derived->turn_end));
  }
  find_gaps(given, replies, format);
  return std::move(format.calls);
}

std::optional<CallSyntax> syntax_hinted_at(std::string_view text, const Tokenizer& tokenizer) {
  for (const KnownSyntax& known : known_syntaxes()) {
    if (std::ranges::any_of(known.hints, [text](const auto& hint) { return shows(text, hint); })) return known.syntax;
  }
  for (const KnownSyntax& known : known_syntaxes()) {
    if (!known.token.empty() && tokenizer.find(known.token)) return known.syntax;
  }
  return std::nullopt;
}

}  // namespace quire::template_probe
