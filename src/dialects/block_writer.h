#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "dialects/reply_writer.h"

namespace quire {

/// A run of thoughts, a run of the answer's text, or one call.
struct ReplyBlock {
  enum class Kind { thoughts, text, call };

  Kind kind = Kind::text;
  int index = 0;
  std::string text;  ///< All of it so far; for a call, its arguments.
  std::string name;
  std::string call_id;
  bool whole = false;  ///< It came to its own end. Only then are a call's arguments a JSON object.
};

/// For the dialects in which a reply is one list of blocks, streamed as named events. Every reply has a block.
class BlockWriter : public ReplyWriter {
 public:
  void add(const Delta& delta, std::string& out) override;
  std::size_t held_bytes() const override;

 protected:
  BlockWriter(bool streams, std::string_view call_prefix) : ReplyWriter(streams), call_prefix_(call_prefix) {}

  virtual void open(const ReplyBlock& block, std::string& out) = 0;
  virtual void extend(const ReplyBlock& block, std::string_view piece, std::string& out) = 0;

  /// Gives the block's JSON in the whole reply.
  virtual std::string close(const ReplyBlock& block, std::string& out) = 0;

  /// Does nothing unless the reply is streamed. `fill` writes the members that follow `type`.
  void write_event(std::string_view type, std::string& out, const auto& fill) const {
    if (!streams()) return;
    const std::string data = json_object([&](JsonWriter& json) { fill(json.member("type", type)); });
    out.append("event: ").append(type).append("\ndata: ").append(data).append("\n\n");
  }

  /// The closed blocks, as the inside of a list.
  const std::string& closed_blocks() const { return closed_.text(); }

  /// The delta that ended the reply, once there is one.
  const Delta& ending() const { return ending_; }

 private:
  void add_event(const ReplyEvent& event, std::string& out);
  void open_block(ReplyBlock block, std::string& out);
  void close_block(bool whole, std::string& out);

  std::string_view call_prefix_;
  std::optional<ReplyBlock> open_;
  int count_ = 0;
  JsonWriter closed_;
  Delta ending_;
};

}  // namespace quire
