#pragma once

#include "chat/chat_model.h"

namespace quire {

/// The tokens that every chat which goes on from `conversation` starts with. Throws as ChatModel::build_prompt does.
Prompt pinned_prefix(const ChatModel& model, const Conversation& conversation);

/// The same for texts that start with `raw`.
Prompt pinned_prefix(const ChatModel& model, RawPrompt raw);

}  // namespace quire
