#include "text/reply/output.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace quire::reply {
namespace {

void append_spelled(std::string& out, std::string_view text) {
  std::ranges::remove_copy(text, std::back_inserter(out), kControl);
}

}  // namespace

ReplyEvents Output::take() {
  if (held_.size() > (piece_ends_.empty() ? 0 : piece_ends_.back())) piece_ends_.push_back(held_.size());
  return std::exchange(events_, {});
}

void Output::write(ReplyEvent::Kind kind, std::string_view text) {
  input_.mark();
  if (stopped_ || text.find_first_not_of(kControl) == std::string_view::npos) return;
  if (events_.empty() || events_.back().kind != kind) events_.push_back({kind});
  append_spelled(events_.back().text, text);
  has_content_ |= kind == ReplyEvent::Kind::content;
}

void Output::add_arguments(std::string_view text) {
  if (announced_) return write(ReplyEvent::Kind::call_arguments, text);
  append_spelled(held_, text);
  if (!name_.empty() && held_.size() > kUnannouncedBytes) return announce();
  if (held_.size() > kMaxUndecidedBytes) throw Malformed();
}

void Output::end_call() {
  if (!announced_) announce();
  input_.mark();
  if (!stopped_) {
    events_.push_back({ReplyEvent::Kind::call_end});
    ++calls_ended_;
  }
  forget_call();
}

void Output::abandon_call(bool cut) {
  if (!cut || name_.empty()) {
    write(ReplyEvent::Kind::content, input_.since_mark());
  } else if (!announced_) {
    announce();
  }
  forget_call();
}

void Output::announce() {
  announced_ = true;
  input_.mark();
  if (stopped_) return;
  ++calls_begun_;
  events_.push_back({ReplyEvent::Kind::call_begin, name_, id_});
  piece_ends_.push_back(held_.size());
  std::size_t begin = 0;
  for (const std::size_t end : piece_ends_) {
    if (end > begin) events_.push_back({ReplyEvent::Kind::call_arguments, held_.substr(begin, end - begin)});
    begin = end;
  }
}

void Output::forget_call() {
  name_.clear();
  id_.clear();
  announced_ = false;
  held_.clear();
  piece_ends_.clear();
}

}  // namespace quire::reply
