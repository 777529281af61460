#include "text/probe/replies.h"

#include <algorithm>
#include <utility>

#include "text/reply/markup.h"
#include "text/reply/parser.h"
#include "text/reply/signatures.h"
#include "text/reply/toolbox.h"

namespace quire::template_probe {
namespace {

/// Both leave `text` as it is unless it has `markup` at that end, white space aside.
std::string_view without_start(std::string_view text, std::string_view markup) {
  const std::string_view rest = text.substr(reply::leading_space(text).size());
  return rest.starts_with(markup) ? rest.substr(markup.size()) : text;
}

std::string_view without_end(std::string_view text, std::string_view markup) {
  const std::string_view rest = text.substr(0, text.size() - reply::trailing_space(text).size());
  return rest.ends_with(markup) ? rest.substr(0, rest.size() - markup.size()) : text;
}

/// Where `header` ends in `history`. A prompt may have more before its header than history has, as Command R+'s does.
std::size_t end_of_header(std::string_view history, std::string_view header) {
  for (std::string_view rest = header; reply::has_tag(rest); reply::take_unit(rest)) {
    if (const std::size_t at = history.find(rest); at != std::string_view::npos) return at + rest.size();
  }
  return reply::shared_start(history, header).size();
}

}  // namespace

Replies::Replies(const Prober& probe, const ReplyFormat& format)
    : probe_(probe), format_(format), header_(probe.render_rest({probe.user()})) {
  if (!format.think) return;
  const std::string_view unclosed = without_end(header_, format.think->close);
  const std::string_view unopened = without_end(unclosed, format.think->opening());
  if (unopened.size() < unclosed.size()) header_.resize(unopened.size());
}

std::string Replies::from(std::vector<Json> chat, bool add_generation_prompt) const {
  constexpr std::size_t kLongestHeader = 256;
  const std::string text = probe_.render_rest(std::move(chat), add_generation_prompt);
  std::string_view start = text;
  for (const std::string_view word : {kThought, kAnswered, kPassed, kNumberText}) start = text_before(start, word);

  const std::string_view space = reply::trailing_space(header_);
  std::string_view header = std::string_view(header_).substr(0, header_.size() - space.size());
  if (text.starts_with(header_)) return text.substr(header_.size());
  header.remove_prefix(header.size() - std::min(header.size(), kLongestHeader));
  const std::size_t end = end_of_header(start, header);
  return text.substr(end + (text.compare(end, space.size(), space) == 0 ? space.size() : 0));
}

std::string_view Replies::past_empty_blocks(std::string_view text) const {
  if (format_.think) text = without_start(without_start(text, format_.think->opening()), format_.think->close);
  if (format_.answer) text = without_start(without_start(text, format_.answer->open), format_.answer->close);
  return text.substr(reply::leading_space(text).size());
}

std::string Replies::after_answer(std::vector<Json> chat, bool add_generation_prompt) const {
  const std::string text = probe_.render_rest(std::move(chat), add_generation_prompt);
  const std::string_view rest = text_after(text, kAnswered);
  return std::string(format_.answer ? without_start(rest, format_.answer->close) : rest);
}

ReadBack read_back(const ReplyFormat& format, ReplyStart start, std::string_view text, std::size_t calls,
                   const std::set<std::string>& special) {
  ReplySpec spec{.format = format, .start = start};
  if (calls > 0) {
    const Toolbox tools(std::make_shared<const Json>(Prober::tools()));
    spec.tools = std::make_shared<const ToolSignatures>(tools, format);
  }
  ReplyParser parser(std::move(spec), special);
  ReplyEvents events = parser.push(reply::with_controls(text, special));
  std::ranges::move(parser.finish(false), std::back_inserter(events));

  ReadBack read;
  std::string name;
  std::string arguments;
  for (const ReplyEvent& event : events) {
    switch (event.kind) {
      case ReplyEvent::Kind::reasoning:
        read.reasoning += event.text;
        break;
      case ReplyEvent::Kind::content:
        read.content += event.text;
        break;
      case ReplyEvent::Kind::call_begin:
        name = event.text;
        arguments.clear();
        break;
      case ReplyEvent::Kind::call_arguments:
        arguments += event.text;
        break;
      case ReplyEvent::Kind::call_end:
        read.calls.push_back({name, Json::parse(arguments, nullptr, false)});
        if (read.calls.size() == calls) return read;
    }
  }
  return read;
}

}  // namespace quire::template_probe
