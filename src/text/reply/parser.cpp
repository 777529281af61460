#include "text/reply/parser.h"

#include <algorithm>
#include <utility>

#include "text/reply/context.h"

namespace quire {
namespace reply {
namespace {

Step<> skip_line_ends(Input& input) {
  bool taken = co_await input.take("\n");
  for (; taken; taken = co_await input.take("\n")) input.mark();
}

/// The line ends beside the tags are the template's, which writes them again.
Step<> read_thoughts(Context& context) {
  Input& input = context.input;
  const ThinkTags& tags = *context.spec.format.think;
  const std::string_view open = tags.open;
  const std::string_view close = tags.close;
  context.thinking = context.spec.start == ReplyStart::thoughts;
  const std::size_t space = co_await input.space_ahead();
  if (co_await input.sees(open, space)) {
    input.pass(space + open.size());
    context.thinking = true;
    if (!tags.label.empty()) co_await input.take(tags.label);
  }
  // A model that decides not to think may write only the closing tag.
  if (!context.thinking && context.spec.start == ReplyStart::turn) context.thinking = co_await input.sees(close, space);
  if (!context.thinking) co_return;

  co_await skip_line_ends(input);
  while (true) {
    std::size_t line_ends = 0;
    for (; line_ends < kMaxSpaceAhead; ++line_ends) {
      if (co_await input.peek(line_ends) != '\n') break;
    }
    if (co_await input.sees(close, line_ends)) {
      input.pass(line_ends + close.size());
      break;
    }
    if (context.spec.format.calls.ends_thoughts) {
      if (co_await sees_call(context, line_ends)) break;
    }
    if (co_await input.peek() == kEnd) co_return;
    context.output.write(ReplyEvent::Kind::reasoning, input.pass(std::max<std::size_t>(line_ends, 1)));
  }
  context.thinking = false;
  co_await skip_line_ends(input);
}

/// How much of the white space before some markup is the turn's own text, which history must bring back.
std::size_t own_space(std::string_view space, std::string_view separator) {
  while (!space.empty() && !separator.empty() && space.back() == separator.back()) {
    space.remove_suffix(1);
    separator.remove_suffix(1);
  }
  return space.size();
}

/// Passes the white space before some markup, and keeps of it what the template does not write as `separator`.
void pass_space(Context& context, std::size_t space, std::string_view separator, bool follows_call) {
  Input& input = context.input;
  const bool follows_text = context.output.has_content() && !follows_call;
  const std::size_t own = follows_text ? own_space(input.upcoming(space), separator) : 0;
  context.output.write(ReplyEvent::Kind::content, input.pass(own));
  input.pass(space - own);
}

/// Where the parser is in an answer.
struct AnswerState {
  bool is_open = false;  ///< The closing tag may come. The prompt may have written the opening one.
  bool has_opened = false;
  bool has_closed = false;
  bool follows_call = false;
};

/// Passes one of the answer's tags, if it follows the white space at the cursor.
Step<bool> take_answer_tag(Context& context, std::size_t space, AnswerState& state) {
  Input& input = context.input;
  const AnswerTags& tags = *context.spec.format.answer;
  if (!state.has_opened && !context.output.has_content() && context.spec.start != ReplyStart::continued) {
    if (co_await input.sees(tags.open, space)) {
      input.pass(space + tags.open.size());
      if (!tags.padding.empty()) co_await input.take(tags.padding);
      state.is_open = state.has_opened = true;
      co_return true;
    }
  }
  const std::string_view end = state.is_open ? tags.close : tags.ending;
  if (end.empty() || (!state.is_open && !state.has_closed)) co_return false;
  if (!co_await input.sees(end, space)) co_return false;
  // A JSON value may hold the tag, which otherwise ends the reply.
  if (context.spec.has_set_answer && context.output.has_content()) {
    if (co_await input.peek(space + end.size()) != kEnd) co_return false;
  }
  pass_space(context, space, tags.padding, state.follows_call);
  input.pass(end.size());
  state.is_open = false;
  state.has_closed = true;
  co_return true;
}

Step<> read_answer(Context& context) {
  Input& input = context.input;
  Output& output = context.output;
  const ReplySpec& spec = context.spec;
  AnswerState state{.is_open = spec.start == ReplyStart::answer || spec.start == ReplyStart::continued};
  while (!output.stopped()) {
    input.mark();
    const bool may_call = spec.tools && !(spec.has_set_answer && output.has_content());
    std::size_t space = 0;
    if (may_call || spec.format.answer) space = co_await input.space_ahead();
    if (spec.format.answer) {
      if (co_await take_answer_tag(context, space, state)) continue;
    }
    bool opens_call = false;
    if (may_call) opens_call = co_await sees_call(context, space);
    if (opens_call) {
      pass_space(context, space, spec.format.calls.after_text, state.follows_call);
      stop_after_last_call(context);
      const int begun = output.calls_begun();
      state.follows_call = co_await read_calls(context);
      if (!state.follows_call && context.was_cut() && output.calls_begun() > begun) break;
      continue;
    }
    const int next = co_await input.peek(space);
    if (next == kEnd && (state.follows_call || space == 0)) break;
    // A model that has not been trained on calls goes on to make up their results.
    if (state.follows_call && spec.format.calls.is_plain()) output.stop();
    if (std::exchange(state.follows_call, false) && !output.has_content()) input.pass(std::exchange(space, 0));
    output.write(ReplyEvent::Kind::content, input.pass(std::max<std::size_t>(space, 1)));
  }
}

Step<> read_reply(Context& context) {
  if (context.spec.format.calls.is_harmony()) co_return co_await read_harmony(context);
  if (context.spec.format.think && context.spec.start != ReplyStart::continued) co_await read_thoughts(context);
  co_await read_answer(context);
}

}  // namespace

Context::Context(ReplySpec given, const std::set<std::string>& special_markers) : spec(std::move(given)) {
  for (const std::string& marker : special_markers) special.emplace(marker, kControl + marker);
  spec.format.for_each_markup([&](std::string& markup) { markup = with_controls(markup, special_markers); });
  if (!spec.tools) return;
  for (const CallLayout& layout : spec.format.calls.layouts) {
    layouts.push_back({layout, layout.trigger(), layout.is_doubtful(), layout.is_bare()});
  }
}

}  // namespace reply

struct ReplyParser::State {
  State(ReplySpec spec, const std::set<std::string>& special)
      : context(std::move(spec), special), reading(reply::read_reply(context)) {}

  ReplyEvents take_events() {
    // Only a failure to allocate escapes the steps.
    if (reading.await_ready()) reading.result();
    return context.output.take();
  }

  reply::Context context;
  reply::Step<> reading;
};

ReplyParser::ReplyParser(ReplySpec spec, const std::set<std::string>& special)
    : state_(std::make_unique<State>(std::move(spec), special)) {}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyEvents ReplyParser::push(std::string_view text) {
  if (!stopped()) state_->context.input.append(text);
  return state_->take_events();
}

ReplyEvents ReplyParser::push_special(std::string_view spelling) {
  return push(state_->context.spelled(spelling));
}

const ReplyFormat& ReplyParser::format() const {
  return state_->context.spec.format;
}

ReplyEvents ReplyParser::finish(bool cut) {
  state_->context.cut = cut;
  state_->context.input.close();
  return state_->take_events();
}

bool ReplyParser::is_thinking() const {
  return state_->context.thinking;
}

bool ReplyParser::stopped() const {
  return state_->context.output.stopped();
}

}  // namespace quire
