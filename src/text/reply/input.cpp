#include "text/reply/input.h"

#include <utility>

namespace quire::reply {

int Input::Byte::await_resume() const {
  const std::string_view rest = input.from(ahead);
  return rest.empty() ? kEnd : static_cast<unsigned char>(rest.front());
}

bool Input::Match::await_resume() const {
  const bool matches = input.from(ahead).starts_with(text);
  if (matches && consumes) input.pass(text.size());
  return matches;
}

void Input::append(std::string_view text) {
  // Dropping the front only when it is the larger part keeps the copying linear.
  if (mark_ > text_.size() / 2) {
    text_.erase(0, mark_);
    cursor_ -= std::exchange(mark_, 0);
  }
  text_ += text;
  wake();
}

void Input::close() {
  closed_ = true;
  wake();
}

std::string_view Input::pass(std::size_t bytes) {
  const std::string_view passed = upcoming(bytes);
  cursor_ += passed.size();
  return passed;
}

void Input::seek(std::size_t bytes) {
  cursor_ = mark_ + bytes;
  ran_out_ = false;
}

bool Input::can_answer(const Question& question) {
  const std::string_view rest = from(question.ahead);
  const bool is_open = rest.empty() || (rest.size() < question.text.size() && question.text.starts_with(rest));
  if (is_open && closed_) ran_out_ = true;
  return !is_open || closed_;
}

void Input::wait(const Question& question, std::coroutine_handle<> asker) {
  question_ = &question;
  asker_ = asker;
}

void Input::wake() {
  if (asker_ && can_answer(*question_)) std::exchange(asker_, nullptr).resume();
}

Step<std::size_t> Input::space_ahead(std::size_t ahead) {
  std::size_t bytes = 0;
  for (; bytes < kMaxSpaceAhead; ++bytes) {
    if (!is_space(co_await peek(ahead + bytes))) break;
  }
  co_return bytes;
}

Step<> Input::skip_space() {
  int next = co_await peek();
  for (; is_space(next); next = co_await peek()) pass();
}

Step<bool> Input::sees_end() {
  const std::size_t space = co_await space_ahead();
  const int next = co_await peek(space);
  co_return next == kEnd;
}

Step<std::size_t> Input::measure(std::string_view markup, std::size_t ahead) {
  std::size_t length = 0;
  while (!markup.empty()) {
    const std::string_view unit = take_unit(markup);
    if (is_space(unit.front())) continue;
    const std::size_t space = co_await space_ahead(ahead + length);
    if (!co_await sees(unit, ahead + length + space)) co_return 0;
    length += space + unit.size();
  }
  co_return length;
}

Step<bool> Input::take_markup(std::string_view markup) {
  const std::size_t length = co_await measure(markup);
  co_return !pass(length).empty();
}

Step<> Input::expect(std::string_view text) {
  co_await skip_space();
  const bool taken = co_await take(text);
  if (!taken) throw Malformed();
}

Step<std::string> Input::name(std::string_view ends) {
  co_await skip_space();
  std::string name;
  while (true) {
    const int next = co_await peek();
    if (next == kEnd || name.size() > kMaxNameBytes) throw Malformed();
    const auto byte = static_cast<char>(next);
    if (byte == '\n' || byte == kControl || ends.find(byte) != std::string_view::npos) break;
    name += pass();
  }
  while (!name.empty() && is_space(name.back())) name.pop_back();
  if (name.empty()) throw Malformed();
  co_return name;
}

}  // namespace quire::reply
