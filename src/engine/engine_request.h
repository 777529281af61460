#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sampling/sampling.h"
#include "spec/chat_offsets.h"
#include "spec/constraint.h"
#include "spec/image.h"
#include "spec/transfers.h"

namespace quire {

/// One sequence to generate; or for a model that embeds or reranks, one text to pool.
struct EngineRequest {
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

  /// What the reply is expected to be like. It is searched for draft tokens, and changes nothing else.
  std::vector<TokenId> prediction;

  std::string adapter;  ///< The name of one of the engine's.

  // For a model that pools.
  std::optional<int> second_text;  ///< The first token of the type 1.
  int unpooled_tokens = 0;         ///< So many of the first are read, but are no part of a mean or a maximum.

  std::string tenant;      ///< Tenants get fair shares, and never see each other's cached state.
  std::string cache_salt;  ///< Keeps caches apart within a tenant.
  std::string label;       ///< What the tenant's view calls it.
  int priority = 0;        ///< Within a tenant, lower goes first.

  bool hands_over = false;                    ///< Holds the prompt's state for another worker to pull.
  std::optional<WorkerAddress> prefilled_by;  ///< Pulls it from the peer with this address, or else from any peer.

  /// For checks of speculation: each step tries so many draft tokens, if there are that many, whatever they cost. With
  /// a draft model or an MTP layer, they all come from that.
  int forced_drafts = 0;

  ChatOffsets chat;  ///< If the prompt is a rendered chat.

  /// In order. Each of their tiles takes the prompt's next run of the model's image token, one for each of its own.
  std::vector<std::shared_ptr<const Image>> images;

  /// What the caller has charged its memory to. The engine keeps it until it has freed the request, which may be a step
  /// after the stream was dropped.
  std::shared_ptr<const void> charge;
};

}  // namespace quire
