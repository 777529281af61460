#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "dialects/reply_writer.h"

namespace quire::anthropic {

std::unique_ptr<ReplyWriter> message_writer(bool stream);

std::string error_body(const Failure& failure, std::string_view request_id);

}  // namespace quire::anthropic
