#include "dialects/block_writer.h"

#include <utility>

#include "base/random.h"

namespace quire {

void BlockWriter::add(const Delta& delta, std::string& out) {
  for (const ReplyEvent& event : delta.events) add_event(event, out);
  if (!delta.finish) return;
  ending_ = delta;
  if (count_ == 0) open_block({}, out);
  if (open_) close_block(open_->kind != ReplyBlock::Kind::call && delta.finish == FinishReason::stop, out);
}

std::size_t BlockWriter::held_bytes() const {
  return closed_.text().size() + (open_ ? open_->text.size() : 0);
}

void BlockWriter::add_event(const ReplyEvent& event, std::string& out) {
  using Kind = ReplyEvent::Kind;
  if (event.kind == Kind::call_begin) {
    open_block({.kind = ReplyBlock::Kind::call,
                .name = event.text,
                .call_id = event.id.empty() ? random_id(call_prefix_) : event.id},
               out);
    return;
  }
  if (event.kind == Kind::call_end) {
    close_block(true, out);
    return;
  }
  if (event.kind != Kind::call_arguments) {
    const auto kind = event.kind == Kind::reasoning ? ReplyBlock::Kind::thoughts : ReplyBlock::Kind::text;
    if (!open_ || open_->kind != kind) open_block({.kind = kind}, out);
  }
  check(open_.has_value(), "arguments follow the start of their call");
  open_->text += event.text;
  extend(*open_, event.text, out);
}

void BlockWriter::open_block(ReplyBlock block, std::string& out) {
  if (open_) close_block(open_->kind != ReplyBlock::Kind::call, out);
  block.index = count_++;
  open(open_.emplace(std::move(block)), out);
}

void BlockWriter::close_block(bool whole, std::string& out) {
  check(open_.has_value(), "only an open block is closed");
  open_->whole = whole;
  closed_.splice(close(*open_, out));
  open_.reset();
}

}  // namespace quire
