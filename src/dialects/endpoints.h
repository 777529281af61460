#pragma once

#include <functional>
#include <memory>

#include "chat/conversation.h"
#include "chat/generation.h"
#include "dialects/reply_writer.h"

namespace quire {

/// What each dialect makes of a request for a chat's next reply.
struct ChatRequest {
  Conversation conversation;
  GenerationOptions generation;
  std::function<std::unique_ptr<ReplyWriter>(ReplySetup)> make_writer;
};

}  // namespace quire
