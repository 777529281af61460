#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/channel.h"
#include "engine/engine.h"
#include "engine/pooler.h"
#include "kv_transfer/connector.h"
#include "sampling/model_proposer.h"
#include "sampling/reply_sampler.h"
#include "scheduler/sequence.h"

namespace quire {

/// A request in the engine. The submitting thread makes it, and then only the engine's thread touches it.
struct Request {
  /// `request` must be valid, and `info` must outlive this.
  Request(EngineRequest request, const EngineInfo& info);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  /// Takes the tokens that a step has sampled for it, and proposes a draft of those to come.
  void accept(const StepResult& result);

  /// In place of that, for a text that is pooled: takes the states of the output rows of its `entry`.
  void pool(const BatchEntry& entry, std::span<const float> last_states);

  std::shared_ptr<const void> charge;  ///< First, so that it goes last.
  std::string tenant;
  std::string label;
  Sequence sequence;
  ReplySampler sampler;
  std::optional<Pooler> pooler;              ///< With one, nothing is sampled.
  std::unique_ptr<Proposer> proposer;        ///< Null without speculation.
  ModelProposer* model_proposer = nullptr;   ///< The same one, with a draft model or an MTP layer.
  std::optional<SequenceTransfer> transfer;  ///< Until a connector takes it.

  std::shared_ptr<Channel> channel;
  StreamUpdate update;        ///< What has not been published yet.
  bool is_cancelled = false;  ///< It ends with its next step.

  // For the statistics.
  bool prompt_counted = false;
  std::optional<Duration> queued_since = system_clock().elapsed();  ///< Until its first step.
  std::optional<Duration> last_token_at;
};

}  // namespace quire
