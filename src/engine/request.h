#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/index.h"
#include "spec/chat_offsets.h"
#include "spec/constraint.h"
#include "spec/picture.h"

namespace quire {

/// How the next token is chosen: bias and penalties, then temperature, top-k, top-p and min-p, in that order.
struct Sampling {
  float temperature = 1;  ///< 0 takes the likeliest token.
  int top_k = 0;          ///< 0 or -1 keeps all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;  ///< On tokens of the prompt and the reply.
  float presence_penalty = 0;    ///< On tokens of the reply.
  float frequency_penalty = 0;   ///< On tokens of the reply.
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::uint64_t seed = 0;
  int choice = 0;  ///< Which of a seed's independent streams to draw from, for `n` choices.
};

inline constexpr int kMaxTopLogprobs = 20;

/// How clients reach a worker.
struct WorkerAddress {
  std::string host;
  int port = 0;
};

/// One sequence to generate.
struct Request {
  std::vector<TokenId> prompt;
  Sampling sampling;

  std::optional<int> max_tokens;  ///< A ceiling; the end of the context is another. 0 generates nothing.
  int min_tokens = 0;             ///< End tokens are not drawn until the reply is this long.
  bool ignore_eos = false;        ///< The model's end tokens do not end the reply.
  std::vector<TokenId> stop_tokens;

  /// If set, only tokens that it allows are drawn. Where it allows no more, the reply ends, whatever `min_tokens` and
  /// `ignore_eos` say.
  std::shared_ptr<const Constraint> constraint;

  std::optional<int> logprobs;  ///< If set, each token has its logprob and this many likeliest alternatives.
  bool score_prompt = false;    ///< Also reports every prompt token but the first. Needs `logprobs`.

  std::string tenant;      ///< Tenants get fair shares, and never see each other's cached state.
  std::string cache_salt;  ///< Keeps caches apart within a tenant.
  std::string label;       ///< What the tenant's view calls it.
  int priority = 0;        ///< Within a tenant, lower goes first.

  bool hands_over = false;                    ///< Holds the prompt's state for another worker to pull.
  std::optional<WorkerAddress> prefilled_by;  ///< Pulls it from the peer with this address, or else from any peer.

  ChatOffsets chat;  ///< If the prompt is a rendered chat.

  /// In order. Each of their views takes the prompt's next run of the model's picture token, one for each of its own.
  std::vector<std::shared_ptr<const Picture>> pictures;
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
  stop,       ///< An end or stop token.
  length,     ///< `max_tokens`, or the end of the context.
  cancelled,  ///< By its reader, or by shutdown.
  failed,     ///< The model gave logits that are not numbers.
  lost,       ///< The device has failed.
  stuck,      ///< The constraint passed its limit of work, or needs a byte that no token spells.
};

}  // namespace quire
