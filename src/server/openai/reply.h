#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/failure.h"
#include "server/reply_writer.h"
#include "text/tokenizer.h"

namespace quire::openai {

/// What a request asks of its reply's form.
struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool tokens_as_ids = false;  ///< Logprobs spell each token as "token_id:7".
  bool token_ids = false;      ///< Lists the ids of the prompt and the reply.
};

struct ReplySetup {
  std::string id;
  std::string model;
  const Tokenizer& tokenizer;
  ReplyOptions options;
};

std::unique_ptr<ReplyWriter> chat_writer(ReplySetup setup);
std::unique_ptr<ReplyWriter> completion_writer(ReplySetup setup);

std::string error_body(const Failure& failure);

/// As `finish_reason` spells it.
std::string_view finish_name(FinishReason reason);

}  // namespace quire::openai
