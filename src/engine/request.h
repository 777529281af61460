#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/channel.h"
#include "engine/engine.h"
#include "engine/sampler.h"
#include "kv_transfer/connector.h"
#include "sampling/grammar_mask.h"
#include "sampling/ngram_proposer.h"
#include "scheduler/sequence.h"

namespace quire {

/// A request in the engine: its sequence, and the rules that turn its logits into a reply.
class Request {
 public:
  /// The request must be valid, and `info`'s lists must outlive the request. `kept_tokens` is the KV bound.
  Request(EngineRequest given, const CacheScope& cache_scope, const EngineInfo& info, int kept_tokens);

  Sequence sequence;
  std::string label;
  bool prompt_counted = false;
  std::optional<Duration> queued_since = system_clock().elapsed();  ///< Until its first step.
  std::optional<Duration> last_token_at;
  std::shared_ptr<Channel> channel;
  StreamUpdate update;                       ///< What has not been published yet.
  std::optional<SequenceTransfer> transfer;  ///< Until the connector takes it.

  /// Needed only where state leaves or enters the process. `model` is the digest of the weights and numeric settings.
  void make_transfer(const Digest& model);

  /// Reads the logits of a row: `token` at `index`. They score the prompt's next token, or give the reply's. A row
  /// whose token was a wrong draft token is passed over, and so are those after it.
  void consume(TokenIndex index, TokenId token, std::span<const float> logits, Sampler& sampler);

  /// After a step's rows: replaces the draft.
  void propose();

 private:
  int generated() const { return sequence.end().value() - sequence.cached.prompt_length; }

  /// Draws the reply's token at `index`. Gives false if the reply has ended without one.
  bool draw(TokenIndex index, TokenEvent& event, Sampler& sampler);

  EngineRequest given_;  ///< Without prompt and images. Its stop tokens include the model's, unless those are ignored.
  std::span<const TokenId> suppressed_;        ///< The model's,
  std::span<const TokenId> suppressed_first_;  ///< and those for the reply's first token.
  TokenCounts counts_;
  std::optional<NgramProposer> proposer_;
  std::optional<GrammarMask> grammar_;
  int most_generated_;
  TokenId image_token_ = 0;
};

}  // namespace quire
