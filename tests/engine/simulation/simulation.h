#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace quire::testing {

/// What a simulation counts, to show that it has reached what it is meant to.
enum class Event {
  requests,
  steps,
  overlapped_steps,
  wasted_rows,
  cancels_in_flight,
  constrained_tokens,
  accepted_drafts,
  rejected_drafts,
  reused_in_pages,
  reused_at_checkpoints,
  preemptions,
  evicted_blocks,
  encoded_tiles,
  features_from_pages,
  features_from_workspace,
  tiles_over_budget,
  starts_inside_tiles,
  lookahead_rows,
  whole_restores,
  failed_restores,
  abandoned_restores,
  handovers,
  pins,
  pins_computed_again,
  hits_on_pins,
  own_keeps,
  failed_steps,
  failed_pieces,
  idle_loads,
  evicted_experts,
  late_reads,
  failed_reads,
  cancelled_reads,
  late_moves,
  failed_moves,
  cancelled_moves,
};

inline constexpr std::array kEventNames{"requests",
                                        "steps",
                                        "overlapped steps",
                                        "wasted rows",
                                        "cancels in flight",
                                        "constrained tokens",
                                        "accepted draft tokens",
                                        "rejected draft tokens",
                                        "tokens reused in pages",
                                        "tokens reused at checkpoints",
                                        "preemptions",
                                        "evicted blocks",
                                        "encoded tiles",
                                        "runs of features from pages",
                                        "runs of features from the workspace",
                                        "bidirectional tiles beyond a step's budget",
                                        "starts inside bidirectional tiles",
                                        "lookahead rows",
                                        "whole restores",
                                        "failed restores",
                                        "abandoned restores",
                                        "handovers",
                                        "pins",
                                        "pins computed again",
                                        "hits on pins",
                                        "own keeps",
                                        "failed steps",
                                        "failed steps of the encoder",
                                        "loads while idle",
                                        "evicted experts",
                                        "late reads",
                                        "failed reads",
                                        "cancelled reads",
                                        "late moves",
                                        "failed moves",
                                        "cancelled moves"};

struct SimulationReport {
  std::string failure;  ///< Empty if all was well.
  std::array<std::uint64_t, kEventNames.size()> counts{};

  std::uint64_t& operator[](Event event) { return counts[static_cast<int>(event)]; }
};

struct SimulationOptions {
  int requests = 100;
  bool ignores_leases = false;  ///< Plants the fault that frees blocks under a step in flight.
};

/// Runs the engine's loop on a fake backend. The seed chooses the model, the pool, the limits, the requests with their
/// images and constraints, and every draft, cancel, stall, fault, transfer, move of an expert and delay. Any thread may
/// call it.
SimulationReport simulate(unsigned seed, const SimulationOptions& options = {});

}  // namespace quire::testing
