#pragma once

#include <cstdint>
#include <vector>

#include "spec/sampling.h"

// How a reply is sampled, and what comes of it.

namespace quire {

/// How a request wants its tokens drawn. SamplerSettings explains the first seven.
struct Sampling {
  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<TokenBias> logit_bias;
  std::uint64_t seed = 0;
  int choice = 0;  ///< Which of a seed's independent streams to draw from, for `n` choices.

  SamplerSettings settings() const {
    return {temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty};
  }
};

/// The model's own log-probability of a token, before temperature and penalties.
struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

/// One generated token, or one scored token of the prompt.
struct TokenEvent {
  TokenId token = 0;
  bool in_prompt = false;
  bool ends_reply = false;  ///< An end or stop token: it counts as generated, but is not part of the text.
  float logprob = 0;
  std::vector<TokenLogprob> top;  ///< Likeliest first.

  bool operator==(const TokenEvent&) const = default;
};

enum class FinishReason {
  stop,         ///< An end or stop token.
  length,       ///< `max_tokens`, or the end of the context.
  cancelled,    ///< By its reader, or by shutdown.
  failed,       ///< The model gave logits that are not numbers.
  lost,         ///< The device has failed.
  stuck,        ///< The constraint passed its limit of work, or needs a byte that no token spells.
  read_failed,  ///< The weights for one of its steps could not be read.
};

}  // namespace quire
