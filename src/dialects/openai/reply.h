#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "dialects/reply_writer.h"

namespace quire::openai {

/// What a request asks of its reply's form.
struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool tokens_as_ids = false;  ///< Logprobs spell each token as "token_id:7".
  bool token_ids = false;      ///< Lists the ids of the prompt and the reply.
  std::set<std::string> custom_tools;
  std::string seed;  ///< As JSON.
};

std::unique_ptr<ReplyWriter> chat_writer(ReplyOptions options);
std::unique_ptr<ReplyWriter> completion_writer(ReplyOptions options);

/// One entry of a chat's or a response's list of logprobs.
void write_logprob(const TokenEvent& event, const Tokenizer& tokenizer, bool tokens_as_ids, JsonWriter& json);

std::string error_body(const Failure& failure);

/// As `finish_reason` spells the end of a choice.
std::string_view finish_name(const Delta& last);

}  // namespace quire::openai
