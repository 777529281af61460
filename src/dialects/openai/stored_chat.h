#pragma once

#include <memory>

#include "dialects/endpoints.h"
#include "dialects/openai/reply.h"

namespace quire::openai {

/// A chat's writer that also keeps the whole reply in the context's store, even if it is streamed.
std::unique_ptr<ReplyWriter> storing_chat_writer(const ReplyOptions& options, const ReadContext& context);

}  // namespace quire::openai
