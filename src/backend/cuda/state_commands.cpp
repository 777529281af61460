#include "backend/cuda/state_commands.h"

#include "base/error.h"

namespace quire::cuda {

StatePieces StateCompiler::pieces(int state) const {
  return {context_.pool.view(), context_.pool.layout().recurrent[state]};
}

Command StateCompiler::compile(const op::Convolve& convolve) const {
  check(convolve.in.buffer != convolve.out, "a convolution does not work in place");
  return [this, convolve](const Recording& step) {
    const std::span<const float> weights = context_.weights.vector(convolve.weights);
    convolve_rows(step.stream, {.batch = step.arrays.batch,
                                .state = pieces(convolve.state),
                                .in = step.rows(convolve.in),
                                .taps = static_cast<int>(weights.size()) / convolve.in.width,
                                .weights = weights.data(),
                                .bias = context_.weights.vector(convolve.bias).data(),
                                .activation = convolve.activation,
                                .out = step.rows(convolve.out)});
  };
}

Command StateCompiler::compile(const op::DeltaRule& rule) const {
  if (rule.key_dim > DeltaRule::kMostKeyDim) {
    fail(ErrorKind::bad_setting,
         "a recurrent layer's keys have {} dimensions, but on CUDA the limit is {}; use --device cpu", rule.key_dim,
         DeltaRule::kMostKeyDim);
  }
  return [this, rule](const Recording& step) {
    apply_delta_rule(step.stream, {.batch = step.arrays.batch,
                                   .state = pieces(rule.state),
                                   .key_dim = rule.key_dim,
                                   .queries = step.rows(rule.queries),
                                   .keys = step.rows(rule.keys),
                                   .values = step.rows(rule.values),
                                   .times = step.rows(rule.times),
                                   .strengths = step.rows(rule.strengths),
                                   .rates = context_.weights.vector(rule.rates).data(),
                                   .time_bias = context_.weights.vector(rule.time_bias).data(),
                                   .tiled = rule.tiled,
                                   .out = step.rows(rule.out)});
  };
}

Command StateCompiler::compile(const op::SelectiveScan& scan) const {
  if (scan.key_dim > SelectiveScan::kMostKeyDim) {
    fail(ErrorKind::bad_setting, "a Mamba layer's state size is {}, but on CUDA the limit is {}; use --device cpu",
         scan.key_dim, SelectiveScan::kMostKeyDim);
  }
  return [this, scan](const Recording& step) {
    apply_selective_scan(step.stream, {.batch = step.arrays.batch,
                                       .state = pieces(scan.state),
                                       .key_dim = scan.key_dim,
                                       .queries = step.rows(scan.queries),
                                       .keys = step.rows(scan.keys),
                                       .values = step.rows(scan.values),
                                       .times = step.rows(scan.times),
                                       .rates = context_.weights.vector(scan.rates).data(),
                                       .time_bias = context_.weights.vector(scan.time_bias).data(),
                                       .skips = context_.weights.vector(scan.skips).data(),
                                       .least_step = scan.least_step,
                                       .most_step = scan.most_step,
                                       .out = step.rows(scan.out)});
  };
}

}  // namespace quire::cuda
