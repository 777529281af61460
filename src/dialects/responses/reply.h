#pragma once

#include <map>
#include <memory>
#include <string>

#include "dialects/reply_writer.h"
#include "dialects/responses/tools.h"

namespace quire::responses {

struct ReplyOptions {
  bool stream = false;
  bool logprobs = false;
  std::string settings;                     ///< The members that repeat the request, as JSON.
  std::string brief_settings;               ///< The same, with none of those that can be long.
  std::map<std::string, ClientTool> tools;  ///< By the names that the model calls them.
};

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options);

}  // namespace quire::responses
