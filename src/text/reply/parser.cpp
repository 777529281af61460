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
  const std::string_view open = context.spelled(tags.open);
  const std::string_view close = context.spelled(tags.close);
  context.thinking = context.spec.start == ReplyStart::thoughts;
  const std::size_t space = co_await input.space_ahead();
  if (co_await input.sees(open, space)) {
    input.pass(space + open.size());
    context.thinking = true;
    if (!tags.label.empty()) co_await input.take(tags.label);
  }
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
    if (co_await input.peek() == kEnd) co_return;
    context.output.write(ReplyEvent::Kind::reasoning, input.pass(std::max<std::size_t>(line_ends, 1)));
  }
  context.thinking = false;
  co_await skip_line_ends(input);
}

/// How much of the white space before a first call is the turn's own text, which history must bring back.
std::size_t own_space(std::string_view space, std::string_view separator) {
  while (!space.empty() && !separator.empty() && space.back() == separator.back()) {
    space.remove_suffix(1);
    separator.remove_suffix(1);
  }
  return space.size();
}

Step<> read_answer(Context& context) {
  Input& input = context.input;
  Output& output = context.output;
  bool follows_call = false;
  while (!output.stopped()) {
    input.mark();
    std::size_t space = 0;
    bool opens_call = false;
    const bool is_in_value = context.spec.answers_in_json && output.has_content();
    if (context.spec.tools && !is_in_value) {
      space = co_await input.space_ahead();
      opens_call = co_await sees_call(context, space);
    }
    if (opens_call) {
      if (output.has_content() && !follows_call) {
        const std::size_t own = own_space(input.upcoming(space), context.spec.format.before_calls());
        output.write(ReplyEvent::Kind::content, input.pass(own));
        space -= own;
      }
      input.pass(space);
      stop_after_last_call(context);
      const int begun = output.calls_begun();
      try {
        co_await read_calls(context);
        follows_call = true;
      } catch (const Malformed&) {
        output.abandon_call(context.was_cut());
        // What is left of a cut call is a piece of a marker.
        if (context.was_cut() && output.calls_begun() > begun) break;
        follows_call = false;
      }
      continue;
    }
    const int next = co_await input.peek(space);
    if (next == kEnd && (follows_call || space == 0)) break;
    // A model that has not been trained on calls goes on to make up their results.
    if (follows_call && context.spec.format.syntax == CallSyntax::plain) output.stop();
    if (std::exchange(follows_call, false) && !output.has_content()) input.pass(std::exchange(space, 0));
    output.write(ReplyEvent::Kind::content, input.pass(std::max<std::size_t>(space, 1)));
  }
}

Step<> read_reply(Context& context) {
  if (context.spec.format.syntax == CallSyntax::harmony) co_return co_await read_harmony(context);
  if (context.spec.format.think && context.spec.start != ReplyStart::continued) co_await read_thoughts(context);
  co_await read_answer(context);
}

}  // namespace
}  // namespace reply

struct ReplyParser::State {
  State(ReplySpec spec, std::map<std::string, std::string, std::less<>> special)
      : context{std::move(spec), std::move(special)}, reading(reply::read_reply(context)) {}

  ReplyEvents take_events() {
    // Only a failure to allocate escapes the steps.
    if (reading.await_ready()) reading.result();
    return context.output.take();
  }

  reply::Context context;
  reply::Step<> reading;
};

ReplyParser::ReplyParser(ReplySpec spec, const std::set<std::string>& special) {
  std::map<std::string, std::string, std::less<>> spellings;
  for (const std::string& marker : special) spellings.emplace(marker, reply::kControl + marker);
  state_ = std::make_unique<State>(std::move(spec), std::move(spellings));
}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyEvents ReplyParser::push(std::string_view text) {
  if (!stopped()) state_->context.input.append(text);
  return state_->take_events();
}

ReplyEvents ReplyParser::push_special(std::string_view spelling) {
  return push(state_->context.spelled(spelling));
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
