// The part of Compiler for recurrent layers.

#include <limits>

#include "backend/vulkan/compiler.h"

namespace quire::vulkan {
namespace {

/// As states.glsl has it.
struct StateArguments {
  VkDeviceAddress pool;
  VkDeviceAddress runs;
  VkDeviceAddress entries;
  int first_block;
  int first_piece;
  int pieces_per_block;
  int piece_bytes;
};

struct ConvolveArguments {
  StateArguments states;
  Rows inputs;
  Rows outputs;
  VkDeviceAddress weights;
  VkDeviceAddress biases;
  int strip_columns;
  Activation activation;
};

struct GateArguments {
  Rows times;
  Rows strengths;
  Rows gates;
  VkDeviceAddress rates;
  VkDeviceAddress time_biases;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::max();
};

struct DeltaArguments {
  StateArguments states;
  Rows queries;
  Rows keys;
  Rows values;
  Rows gates;
  Rows outputs;
  VkBool32 is_tiled;
};

struct ScanArguments {
  StateArguments states;
  Rows queries;
  Rows keys;
  Rows values;
  Rows gates;
  Rows outputs;
  VkDeviceAddress skips;
};

StateArguments states_in(const Recording& step, const RecurrentPlace& place) {
  return {step.pool.address(),
          step.tables.runs,
          step.tables.entry_runs,
          place.first_block,
          place.first_piece,
          place.pieces_per_block,
          static_cast<int>(place.piece_bytes)};
}

/// To take one element of a state through one token.
constexpr Work kStateWork = 16;

/// Gives each sequence `workgroups`, which have so many `elements` of its state each. Neighbours with as many tokens
/// share a dispatch, so that its work is evenly spread.
template <typename Arguments>
void run_sequences(const Recording& step, VkPipeline kernel, const Arguments& arguments, int workgroups, int elements) {
  const std::vector<BatchEntry>& entries = step.batch.entries;
  for (int first = 0, end = 0; first < std::ssize(entries); first = end) {
    const int tokens = entries[first].tokens.size();
    while (end < std::ssize(entries) && entries[end].tokens.size() == tokens) ++end;
    step.dispatch(kernel, arguments,
                  {.x = workgroups, .y = end - first, .each = kStateWork * elements * (tokens + 1), .first_y = first});
  }
  step.commands.barrier();
}

}  // namespace

Command Compiler::command(const op::Convolve& convolve) {
  const std::uint32_t taps = parts_.weights.size(convolve.weights) / convolve.in.width;
  return [convolve, taps, place = parts_.layout.recurrent[convolve.state],
          kernel = parts_.pipelines.get("convolve", {taps - 1}), weights = parts_.weights.address(convolve.weights),
          biases = parts_.weights.address(convolve.bias)](const Recording& step) {
    const int strip = op::Convolve::strip_columns(convolve.in.width);
    run_sequences(step, kernel,
                  ConvolveArguments{states_in(step, place), step.rows(convolve.in), step.rows(convolve.out), weights,
                                    biases, strip, convolve.activation},
                  divide_up(place.pieces * strip, 64), 64 * static_cast<int>(taps));
  };
}

Command Compiler::command(const op::DeltaRule& rule) {
  const int gate_width = 2 * rule.times.width;
  return [rule, gate_width, place = parts_.layout.recurrent[rule.state], gating = parts_.pipelines.get("state_gates"),
          kernel = parts_.pipelines.get("delta_rule", {static_cast<std::uint32_t>(rule.key_dim)}),
          rates = parts_.weights.address(rule.rates),
          time_biases = parts_.weights.address(rule.time_bias)](const Recording& step) {
    const Rows gates{step.at(Scratch::gates), gate_width, gate_width};
    const Rows times = step.rows(rule.times);
    step.run(gating, GateArguments{times, step.rows(rule.strengths), gates, rates, time_biases},
             times.elements(step.count(rule.out)));
    run_sequences(step, kernel,
                  DeltaArguments{states_in(step, place), step.rows(rule.queries), step.rows(rule.keys),
                                 step.rows(rule.values), gates, step.rows(rule.out), rule.tiled},
                  place.pieces, rule.key_dim * op::DeltaRule::kStripColumns);
  };
}

Command Compiler::command(const op::SelectiveScan& scan) {
  const int gate_width = 2 * scan.times.width;
  return [scan, gate_width, place = parts_.layout.recurrent[scan.state], gating = parts_.pipelines.get("state_gates"),
          kernel = parts_.pipelines.get("selective_scan", {static_cast<std::uint32_t>(scan.key_dim)}),
          rates = parts_.weights.address(scan.rates), time_biases = parts_.weights.address(scan.time_bias),
          skips = parts_.weights.address(scan.skips)](const Recording& step) {
    const Rows gates{step.at(Scratch::gates), gate_width, gate_width};
    const Rows times = step.rows(scan.times);
    step.run(gating, GateArguments{times, Rows(), gates, rates, time_biases, scan.least_step, scan.most_step},
             times.elements(step.count(scan.out)));
    run_sequences(step, kernel,
                  ScanArguments{states_in(step, place), step.rows(scan.queries), step.rows(scan.keys),
                                step.rows(scan.values), gates, step.rows(scan.out), skips},
                  place.pieces, scan.key_dim * op::SelectiveScan::kStripColumns);
  };
}

}  // namespace quire::vulkan
