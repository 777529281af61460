#pragma once

#include <cstdint>
#include <span>

#include "engine/simulation/world.h"
#include "engine/stream.h"
#include "scheduler/fake_device.h"

namespace quire::testing {

/// What a request asked for.
struct Question {
  EngineRequest request;        ///< Its prompt is the conversation's spelling.
  std::vector<TileSpan> tiles;  ///< As the engine located them.
  std::uint64_t owner = 0;      ///< Equal for those that may share state.
};

/// Works a request out alone, token by token and with no cache, and throws std::logic_error unless `reply` has the same
/// tokens, logprobs and end. A reply that was cancelled, or whose step failed, may stop anywhere. `tokens` is the
/// prompt and then the reply.
void require_equal_to_cold_run(const World& world, const FakeDevice& device, const Question& question,
                               std::span<const TokenId> tokens, const StreamUpdate& reply);

}  // namespace quire::testing
