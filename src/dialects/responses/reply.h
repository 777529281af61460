#pragma once

#include <functional>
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
  bool open_responses = false;

  /// If set, it is given the finished response's id and JSON, before its client can see that it has ended.
  std::function<void(std::string id, std::string response)> store;
};

void write_usage(const Usage& usage, JsonWriter& json);

std::unique_ptr<ReplyWriter> response_writer(ReplyOptions options);

}  // namespace quire::responses
