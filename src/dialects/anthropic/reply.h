#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "dialects/failure.h"
#include "dialects/reply_writer.h"

namespace quire::anthropic {

std::unique_ptr<ReplyWriter> message_writer(ReplySetup setup, bool stream);

std::string error_body(const Failure& failure, std::string_view request_id);

}  // namespace quire::anthropic
