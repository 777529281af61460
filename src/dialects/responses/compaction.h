#pragma once

#include <memory>
#include <span>
#include <string>

#include "chat/conversation.h"
#include "dialects/fields/field.h"
#include "dialects/reply_writer.h"

namespace quire::responses {

// Compaction replaces a long history by the user's messages and a summary of the rest, which the model writes.

/// Makes a chat ask for that summary. Its start stays as it is, so it is found in the cache.
void ask_for_summary(Conversation& conversation);

/// `items` are the history's.
std::unique_ptr<ReplyWriter> compaction_writer(std::span<const Field> items);

/// What the model is told of an item of the type `compaction`. Throws Error(bad_request) unless Quire wrote it.
std::string read_summary(const Field& item);

}  // namespace quire::responses
