#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/probe/prober.h"
#include "text/reply/format.h"

namespace quire::template_probe {

/// Cuts a model's replies out of rendered chats, as far as its format is known.
class Replies {
 public:
  /// `format` need not have calls yet.
  Replies(const Prober& probe, const ReplyFormat& format);

  /// What follows the header of the first reply, to the end of the chat.
  std::string from(std::vector<Json> chat, bool add_generation_prompt = true) const;

  /// `text`, without the white space and the empty blocks of thoughts and answer that it starts with.
  std::string_view past_empty_blocks(std::string_view text) const;

  /// What follows the text of an answer and its closing tag in `chat`.
  std::string after_answer(std::vector<Json> chat, bool add_generation_prompt = true) const;

  const Prober& probe() const { return probe_; }
  const std::string& header() const { return header_; }

 private:
  const Prober& probe_;
  const ReplyFormat& format_;
  std::string header_;  ///< From the question to the reply, without a think block.
};

/// What a parser makes of a reply, up to the end of its last call.
struct ReadBack {
  struct Call {
    std::string name;
    Json arguments;

    bool operator==(const Call&) const = default;
  };

  std::string reasoning;
  std::string content;
  std::vector<Call> calls;
};

/// Reads no further than the end of `calls` calls, if that is not 0. The `special` markers come as special tokens.
ReadBack read_back(const ReplyFormat& format, ReplyStart start, std::string_view text, std::size_t calls,
                   const std::set<std::string>& special = {});

}  // namespace quire::template_probe
