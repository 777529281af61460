#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "dialects/reply_writer.h"

namespace quire::ollama {

struct ReplyOptions {
  bool is_chat = true;  ///< Its text is in `message`. Otherwise it is `response`.
  bool stream = true;
  bool logprobs = false;
};

std::unique_ptr<ReplyWriter> reply_writer(ReplyOptions options);

/// The answer to a request that has no prompt, and only has its model loaded.
std::string loaded_reply(bool is_chat, std::string_view model);

std::string error_body(const Failure& failure);

}  // namespace quire::ollama
