#pragma once

#include <string>
#include <vector>

#include "models/recorder.h"

namespace quire {

enum class NormKind { layer, rms };

/// The parts that an encoder of images is built from. Tensor names are relative to `prefix`.
struct Tower {
  Recorder& recorder;
  EncoderProgram& program;
  std::string prefix;
  BufferId hidden;  ///< The residual stream, with a row for each patch.
  NormKind norms = NormKind::layer;
  float epsilon = 0;

  /// The same, for the tensors of one of the encoder's modules, or of a module that lies next to the encoder.
  Tower within(const std::string& module) const;
  Tower beside(const std::string& module) const;

  int width(BufferId buffer) const { return recorder.whole(buffer).width; }
  bool has(const std::string& name) const { return recorder.weights().has(prefix + name); }
  Projection linear(const std::string& module, int rows, int columns, bool bias = true) const;
  std::vector<float> floats(const std::string& name, int count) const;

  /// A norm of the patches, or of merged ones. It works in place, but leaves the residual stream as it is.
  BufferId norm(const std::string& module, BufferId in) const;
  void norm(const std::string& module, BufferId in, BufferId out) const;

  /// RMS-normalises, in place, each run of as many columns as there are weights.
  void rms_norm(const std::vector<float>& weights, BufferId values) const;

  /// Writes to `out`, or adds there if that is the residual stream.
  void project(const std::string& module, BufferId in, BufferId out, bool bias = true) const;

  /// Keeps the patches' keys and values, and ends the stage: only once all are kept can any patch attend.
  void store(ColumnSlice keys, ColumnSlice values) const;
  BufferId attend(BufferId queries, float scale, bool windowed = false) const;
  void end_stage() const { program.stages.push_back(recorder.take_stage()); }

  /// One row for each token: its patches side by side, or their mean.
  BufferId merge(BufferId patches) const;
  BufferId pool(BufferId patches) const;

  /// Reads each row of `in` as a matrix of `rows` rows, and writes its transpose to `out`.
  void transpose(BufferId in, int rows, BufferId out) const;
};

}  // namespace quire
