#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/channel.h"
#include "engine/engine.h"
#include "engine/sampler.h"
#include "scheduler/sequence.h"

namespace quire {

/// A request in the engine: its sequence, and the rules that turn its logits into a reply.
class Job : public Sequence {
 public:
  /// The request must be valid.
  Job(Request request, const CacheScope& cache_scope, const EngineInfo& info);

  std::uint64_t id = 0;
  std::shared_ptr<Channel> channel;
  StreamUpdate update;  ///< What has not been published yet.

  /// Reads the logits of the token at `index`. They score the prompt's next token, or give the reply's.
  void consume(TokenIndex index, std::span<const float> logits, Sampler& sampler);

 private:
  int generated() const { return end().value() - prompt_length; }

  Request request_;  ///< Without prompt and pictures. Its stop tokens include the model's, unless those are ignored.
  TokenCounts counts_;
  int most_generated_;
  TokenId picture_token_ = 0;
};

}  // namespace quire
