#include "engine/validate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "engine/tiles.h"

namespace quire {
namespace {

template <typename Number>
void require_within(std::string_view field, Number value, Number lowest, Number highest) {
  if (!(value >= lowest && value <= highest)) {
    fail_field(field, "is {}, but must be from {} to {}", value, lowest, highest);
  }
}

template <typename Number>
void require_at_least(std::string_view field, Number value, Number lowest) {
  if (!(value >= lowest) || !std::isfinite(value)) fail_field(field, "is {}, but must be at least {}", value, lowest);
}

void require_token(std::string_view field, TokenId token, const EngineInfo& info) {
  if (token < 0 || token >= info.vocabulary_size) {
    fail_field(field, "has the token id {}, but the model's ids are from 0 to {}", token, info.vocabulary_size - 1);
  }
}

void validate_sampling(const Sampling& sampling, const EngineInfo& info) {
  require_within("temperature", sampling.temperature, 0.0F, 100.0F);
  require_at_least("top_k", sampling.top_k, -1);
  require_within("top_p", sampling.top_p, 0.0F, 1.0F);
  require_within("min_p", sampling.min_p, 0.0F, 1.0F);
  require_within("presence_penalty", sampling.presence_penalty, -2.0F, 2.0F);
  require_within("frequency_penalty", sampling.frequency_penalty, -2.0F, 2.0F);
  if (!(sampling.repetition_penalty > 0) || !std::isfinite(sampling.repetition_penalty)) {
    fail_field("repetition_penalty", "is {}, but must be above 0", sampling.repetition_penalty);
  }
  if (sampling.logit_bias.size() > kMaxBiases) fail_field("logit_bias", "has more than {} entries", kMaxBiases);
  for (const auto& [token, bias] : sampling.logit_bias) {
    require_token("logit_bias", token, info);
    if (!(std::abs(bias) <= 100)) fail_field("logit_bias", "has the value {}, but each must be from -100 to 100", bias);
  }
}

void validate_offsets(const ChatOffsets& chat, int prompt_length) {
  if (!std::ranges::is_sorted(chat.messages)) fail_field("chat.messages", "must be in ascending order");
  for (const TokenIndex start : chat.messages) require_within("chat.messages", start.value(), 0, prompt_length);
  require_within("chat.system_end", chat.system_end.value(), 0, prompt_length);
  require_within("chat.generation_prompt", chat.generation_prompt.value_or(TokenIndex()).value(), 0, prompt_length);
}

}  // namespace

void require_within_context(std::size_t prompt_tokens, const EngineInfo& info) {
  if (prompt_tokens <= static_cast<std::size_t>(info.max_context)) return;
  // Client libraries recognise the error by its first words, which are OpenAI's.
  throw Error(
      ErrorKind::context_length,
      fmt::format(
          "This model's maximum context length is {} tokens, but the prompt has {} tokens. Shorten the prompt{}{}.",
          info.max_context, prompt_tokens, info.context_flag.empty() ? "" : ", or raise ", info.context_flag),
      "prompt");
}

void require_task(Task wanted, const EngineInfo& info) {
  constexpr std::array kKinds{"a model that generates text", "an embedding model", "a reranker"};
  if (info.task() == wanted) return;
  fail_field("model", "is {}, but this needs {}", kKinds.at(static_cast<std::size_t>(info.task())),
             kKinds.at(static_cast<std::size_t>(wanted)));
}

void validate(const EngineRequest& request, const EngineInfo& info) {
  if (request.prompt.empty()) fail_field("prompt", "has no tokens");
  require_within_context(request.prompt.size(), info);
  for (const TokenId token : request.prompt) require_token("prompt", token, info);
  for (const TokenId token : request.stop_tokens) require_token("stop_token_ids", token, info);
  for (const TokenId token : request.prediction) require_token("prediction", token, info);
  if (!request.adapter.empty() && info.find_adapter(request.adapter) == kNoAdapter) {
    fail_field("adapter", "is '{:.100}', which is not the name of one that is loaded", request.adapter);
  }
  locate_tiles(request, info);
  validate_offsets(request.chat, static_cast<int>(request.prompt.size()));
  validate_sampling(request.sampling, info);

  require_at_least("max_tokens", request.max_tokens.value_or(0), 0);
  require_at_least("min_tokens", request.min_tokens, 0);
  if (request.max_tokens && request.min_tokens > *request.max_tokens) {
    fail_field("min_tokens", "is {}, which is more than max_tokens, {}", request.min_tokens, *request.max_tokens);
  }
  require_within("logprobs", request.logprobs.value_or(0), 0, kMaxTopLogprobs);
  if (request.score_prompt && !request.logprobs) fail_field("logprobs", "must be set to score a prompt");
}

}  // namespace quire
