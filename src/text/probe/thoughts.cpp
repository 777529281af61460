#include "text/probe/thoughts.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "text/probe/replies.h"
#include "text/reply/markup.h"

namespace quire::template_probe {
namespace {

using reply::trimmed;

/// Tags that cannot be derived: the template does not render them, or they are not plain pairs.
struct KnownTags {
  std::string_view hint;  ///< In the template's source or its prompt.
  ThinkTags think;
  std::optional<AnswerTags> answer;
};

std::optional<KnownTags> known_tags(std::string_view source, std::string_view prompt) {
  const KnownTags all[] = {
      // Gemma 4, Apertus, Granite 3 and Kimi K3.
      {"<|channel>", {.open = "<|channel>", .close = "<channel|>", .padding = "\n", .label = "thought"}},
      {"<|inner_prefix|>", {.open = "<|inner_prefix|>", .close = "<|inner_suffix|>"}},
      {"<response></response>", {"<think>", "</think>"}, AnswerTags{"<response>", "</response>"}},
      {"<|open|>think<|sep|>",
       {"<|open|>think<|sep|>", "<|close|>think<|sep|>"},
       AnswerTags{"<|open|>response<|sep|>", "<|close|>response<|sep|>", "", "<|close|>message<|sep|>"}}};
  for (const KnownTags& tags : all) {
    if (reply::holds(source, tags.hint) || reply::holds(prompt, tags.hint)) return tags;
  }
  return std::nullopt;
}

std::string closing_tag(std::string_view tag) {
  return std::string(tag).insert(1, "/");
}

/// For a template that renders no thoughts, but names their tags: to ask for them, or to drop them from history.
std::optional<ThinkTags> tags_named_in(std::string_view source) {
  if (reply::holds(source, "[THINK]")) return ThinkTags{"[THINK]", "[/THINK]"};
  if (reply::holds(source, "<think>") || reply::holds(source, "</think>")) {
    return ThinkTags{"<think>", "</think>", "\n", "\n\n"};
  }
  while (!source.empty()) {
    const std::string_view unit = reply::take_unit(source);
    if (!reply::is_tag(unit) || unit[1] != '/') continue;
    const std::string name = lower_case(unit.substr(0, unit.size() - 1));
    const auto ends_with = [&name](std::string_view word) { return name.ends_with(word); };
    if (std::ranges::any_of(std::array{"think", "thinking", "thought", "reasoning"}, ends_with)) {
      return ThinkTags{std::string(unit).erase(1, 1), std::string(unit)};
    }
  }
  return std::nullopt;
}

/// The tag that `markup` starts with, or else its first word.
std::string_view first_marker(std::string_view markup) {
  if (reply::is_tag(reply::first_unit(markup))) return reply::first_unit(markup);
  markup = trimmed(markup);
  return markup.substr(0, markup.find_first_of(" \n"));
}

/// The tags around the thoughts in `shown`. That, `prompt` and an answer without thoughts all follow the same question.
std::optional<ThinkTags> tags_around(std::string_view shown, std::string_view prompt, std::string_view unthinking) {
  const std::string_view before = trimmed(text_before(shown, kThought));
  const std::string_view close = first_marker(text_before(text_after(shown, kThought), kAnswered));
  if (close.empty()) return std::nullopt;
  const auto unshared = [](std::string_view text, std::string_view other) {
    return trimmed(trimmed(text).substr(reply::shared_start(trimmed(text), trimmed(other)).size()));
  };
  std::string_view open = reply::last_unit(before);
  if (open.empty() || closing_tag(open) != close) {
    // The opening is what only the thoughts have before them; or what the prompt adds, which history then lacks.
    for (const std::string_view found : {unshared(before, prompt), text_before(unshared(prompt, before), close),
                                         unshared(before, text_before(unthinking, kAnswered))}) {
      if (!trimmed(found).empty()) return ThinkTags{std::string(trimmed(found)), std::string(close)};
    }
  }
  if (open.empty()) return std::nullopt;
  return ThinkTags{std::string(open), std::string(close)};
}

std::optional<AnswerTags> tags_around_answer(const Replies& replies, std::vector<Json> answered) {
  const std::string text = replies.from(std::move(answered));
  const std::string_view open = text_before(replies.past_empty_blocks(text), kAnswered);
  const std::string_view close = reply::first_unit(text_after(text, kAnswered));
  // A template that writes no generation prompt has the assistant's header here.
  if (!reply::has_tag(open) || !reply::is_tag(close) || reply::holds(lower_case(open), "assistant"))
    return std::nullopt;
  return AnswerTags{std::string(trimmed(open)), std::string(close), std::string(reply::trailing_space(open))};
}

std::string line_ends_after(std::string_view text, std::string_view mark) {
  const std::string_view rest = text_after(text, mark);
  return std::string(rest.substr(0, rest.find_first_not_of('\n')));
}

/// A chat that ends with thoughts that the template shows. Some keep only those that lead to a call.
std::vector<Json> chat_with_thoughts(const Prober& probe, TemplateTraits& traits) {
  for (const char* field : {"reasoning_content", "reasoning", "tool_plan", "thought"}) {
    if (!reply::holds(probe.source(), field) && traits.reasoning_field != field) continue;
    traits.reasoning_field = field;
    for (const Json& message : {probe.assistant(), probe.call(kAnswered), probe.call()}) {
      std::vector<Json> chat = probe.chat({probe.with_thoughts(message)});
      if (shows(probe.render_rest(chat, false), {kThought})) return chat;
    }
  }
  traits.reasoning_field = TemplateTraits().reasoning_field;
  return {};
}

/// Whether the format's parser finds the thoughts that the template has rendered in `chat`.
bool reads_thoughts(const Prober& probe, const ReplyFormat& format, const std::vector<Json>& chat) {
  const ReplyStart start = format.start_after(probe.render_rest({probe.user()}));
  const bool is_open = start == ReplyStart::thoughts;
  const std::string text = Replies(probe, format).from(chat, false);
  const std::size_t begin = is_open ? std::min(text.find(kThought), text.size()) : 0;
  return trimmed(read_back(format, start, text.substr(begin), 0).reasoning) == kThought;
}

/// Completes the format's tags from a chat in which the template shows thoughts.
void measure_thoughts(const Prober& probe, std::vector<Json> chat, TemplateTraits& traits) {
  ThinkTags& tags = *traits.format.think;
  const std::string text = Replies(probe, traits.format).from(chat, false);
  const std::string_view rest = text_after(text, kThought);
  // Where each block is a message, the next one's header belongs to the closing tag.
  if (const std::optional<AnswerTags>& answer = traits.format.answer;
      answer && shows(rest, {answer->open, kAnswered})) {
    const std::string_view between = trimmed(text_before(rest, answer->open));
    if (between.starts_with(tags.close)) tags.close = between;
  }
  tags.before = reply::leading_space(text);
  tags.padding = line_ends_after(text, kThought);
  tags.after = line_ends_after(rest, tags.close);
  chat.push_back(probe.user(kAskedAgain));
  traits.forgets_thoughts = !shows(probe.render(chat), {kThought});
}

}  // namespace

void find_thoughts(const Prober& given, TemplateTraits& traits) {
  const Prober probe = given.thinking(true);
  ReplyFormat& format = traits.format;
  const std::string prompt = probe.render_rest({probe.user()});
  const std::vector<Json> answered{probe.user(), probe.assistant(), probe.user(kAskedAgain)};
  const std::vector<Json> chat = chat_with_thoughts(probe, traits);

  if (std::optional<KnownTags> known = known_tags(probe.source(), prompt)) {
    format.think = std::move(known->think);
    format.answer = std::move(known->answer);
  } else if (!chat.empty()) {
    format.think = tags_around(probe.render_rest(chat, false), prompt, probe.render_rest(answered));
  }
  const bool renders_thoughts = format.think && !chat.empty() && reads_thoughts(probe, format, chat);
  if (!renders_thoughts && !known_tags(probe.source(), prompt)) format.think = tags_named_in(probe.source());

  const bool is_known = format.answer.has_value();
  if (!is_known) format.answer = tags_around_answer(Replies(probe, format), answered);
  if (renders_thoughts) return measure_thoughts(probe, chat, traits);
  if (!format.think) return;

  ThinkTags& tags = *format.think;
  const std::string block = tags.opening() + std::string(kThought) + tags.close + std::string(kAnswered);
  traits.needs_thoughts_in_content =
      (is_known || !format.answer) &&
      shows(probe.render({probe.user(), probe.assistant(block), probe.user(kAskedAgain)}), {kThought});
  const std::string unthinking = given.thinking(false).render_rest({probe.user()});
  if (shows(unthinking, {tags.close})) tags.after = line_ends_after(unthinking, tags.close);
}

}  // namespace quire::template_probe
