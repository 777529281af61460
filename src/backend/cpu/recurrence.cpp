#include "backend/cpu/recurrence.h"

namespace quire::cpu {

template <typename Body>
void Recurrence::for_each_run(const Batch& batch, int state, int pieces, const Body& body) {
  const std::size_t bytes = pool_.layout().recurrent[state].piece_bytes;
  const int grain = std::max<int>(1, (32 << 10) * batch.entries.size() / bytes / batch.rows());
  threads_.for_each(static_cast<int>(batch.entries.size()) * pieces, grain, [&](int task) {
    const BatchEntry& entry = batch.entries[task / pieces];
    const int piece = task % pieces;
    for (const StateRun& run : std::span(batch.runs).subspan(entry.first_run, entry.runs)) {
      float* after = pool_.piece(run.to, state, piece);
      if (!run.from) std::memset(after, 0, bytes);
      body(piece, run, PieceStates{run.from ? pool_.piece(*run.from, state, piece) : after, after});
    }
  });
}

void Recurrence::convolve(const Batch& batch, const op::Convolve& operation, const Rows& in,
                          std::span<const float> weights, const float* bias, const Rows& out) {
  const int strip = op::Convolve::strip_columns(in.width);
  for_each_run(batch, operation.state, divide_up(in.width, strip),
               [&](int piece, const StateRun& run, PieceStates states) {
                 const int first = piece * strip;
                 kernels_.convolve({.states = states,
                                    .rows = run.rows,
                                    .columns = std::min(strip, in.width - first),
                                    .strip_columns = strip,
                                    .taps = static_cast<int>(weights.size()) / in.width,
                                    .weights = {weights.data() + first, static_cast<std::size_t>(in.width)},
                                    .bias = bias + first,
                                    .activation = operation.activation,
                                    .in = {in[run.first_row] + first, in.stride},
                                    .out = {out[run.first_row] + first, out.stride}});
               });
}

void Recurrence::delta_rule(const Batch& batch, const op::DeltaRule& operation, const DeltaInputs& inputs,
                            const Rows& out) {
  const int heads = inputs.times.width;
  const Rows decays = Rows::in(decays_, out.count, heads);
  const Rows strengths = Rows::in(strengths_, out.count, heads);
  threads_.for_each(out.count, decays.grain(), [&](int row) {
    kernels_.delta_decays(inputs.times[row], inputs.time_bias, inputs.rates, heads, decays[row]);
    kernels_.activate(inputs.strengths[row], Activation::sigmoid, nullptr, heads, strengths[row]);
  });

  constexpr int kStrip = op::DeltaRule::kStripColumns;
  const int key_heads = inputs.keys.width / operation.key_dim;
  const int value_dim = inputs.values.width / heads;
  const int strips = divide_up(value_dim, kStrip);
  for_each_run(batch, operation.state, heads * strips, [&](int piece, const StateRun& run, PieceStates states) {
    const int head = piece / strips;
    const int key_column = (operation.tiled ? head % key_heads : head / (heads / key_heads)) * operation.key_dim;
    const int within = piece % strips * kStrip;
    const auto from = [&](const Rows& rows, int column) {
      return Strided<const float>{rows[run.first_row] + column, rows.stride};
    };
    kernels_.delta_rule({.states = states,
                         .rows = run.rows,
                         .key_dim = operation.key_dim,
                         .columns = std::min(kStrip, value_dim - within),
                         .queries = from(inputs.queries, key_column),
                         .keys = from(inputs.keys, key_column),
                         .values = from(inputs.values, head * value_dim + within),
                         .decays = from(decays, head),
                         .strengths = from(strengths, head),
                         .out = {out[run.first_row] + head * value_dim + within, out.stride}});
  });
}

void Recurrence::selective_scan(const Batch& batch, const op::SelectiveScan& operation, const ScanInputs& inputs,
                                const Rows& out) {
  constexpr int kStrip = op::SelectiveScan::kStripColumns;
  const int heads = inputs.times.width;
  const int group_heads = heads / (inputs.keys.width / operation.key_dim);
  const int value_dim = inputs.values.width / heads;
  const int strips = divide_up(value_dim, kStrip);
  for_each_run(batch, operation.state, heads * strips, [&](int piece, const StateRun& run, PieceStates states) {
    const int head = piece / strips;
    const int key_column = head / group_heads * operation.key_dim;
    const int within = piece % strips * kStrip;
    const auto from = [&](const Rows& rows, int column) {
      return Strided<const float>{rows[run.first_row] + column, rows.stride};
    };
    kernels_.selective_scan({.states = states,
                             .rows = run.rows,
                             .key_dim = operation.key_dim,
                             .columns = std::min(kStrip, value_dim - within),
                             .queries = from(inputs.queries, key_column),
                             .keys = from(inputs.keys, key_column),
                             .values = from(inputs.values, head * value_dim + within),
                             .times = from(inputs.times, head),
                             .rate = inputs.rates[head],
                             .time_bias = inputs.time_bias[head],
                             .skip = inputs.skips[head],
                             .least_step = operation.least_step,
                             .most_step = operation.most_step,
                             .out = {out[run.first_row] + head * value_dim + within, out.stride}});
  });
}

}  // namespace quire::cpu
