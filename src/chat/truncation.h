#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "chat/conversation.h"
#include "chat/media/image_loader.h"
#include "chat/prompt_builder.h"

namespace quire {

struct ContextRoom {
  int context = 0;
  std::optional<int> max_tokens;  ///< Of the reply. It gets that much room, or at most an eighth of the context.
};

/// Drops a chat's oldest turns, with the `files` of their images, until it has room for a reply. Its leading system
/// messages and the user's last message stay, so it may still be too long. Gives the number of messages that went.
///
/// The cut moves in steps of about a quarter of the context. So a growing chat keeps one start for many turns, and its
/// prefix stays cached. Throws as PromptBuilder::encode does.
std::size_t drop_oldest_turns(Conversation& conversation, std::vector<media::ImageFile>& files,
                              const PromptBuilder& builder, ContextRoom room);

}  // namespace quire
