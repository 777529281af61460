#include "models/tower.h"

namespace quire {

Tower Tower::within(const std::string& module) const {
  Tower inner = *this;
  inner.prefix += module + ".";
  return inner;
}

Tower Tower::beside(const std::string& module) const {
  Tower whole = *this;
  whole.prefix = prefix.starts_with("model.") ? "model." : "";
  return whole.within(module);
}

Projection Tower::linear(const std::string& module, int rows, int columns, bool bias) const {
  return recorder.weights().linear(prefix + module, rows, columns, bias);
}

std::vector<float> Tower::floats(const std::string& name, int count) const {
  return recorder.weights().floats(prefix + name, {count});
}

BufferId Tower::norm(const std::string& module, BufferId in) const {
  const BufferId out = in == hidden ? recorder.buffer("normed", width(in), Buffer::Rows::patches) : in;
  norm(module, in, out);
  return out;
}

void Tower::norm(const std::string& module, BufferId in, BufferId out) const {
  const auto vector = [&](const char* name) { return recorder.vector(floats(module + name, width(in))); };
  if (norms == NormKind::rms) {
    recorder.add(op::Norm{recorder.whole(in), vector(".weight"), epsilon, recorder.whole(out)});
  } else {
    recorder.add(op::LayerNorm{recorder.whole(in), vector(".weight"), vector(".bias"), epsilon, recorder.whole(out)});
  }
}

void Tower::rms_norm(const std::vector<float>& weights, BufferId values) const {
  recorder.add(op::Norm{recorder.whole(values), recorder.vector(weights), epsilon, recorder.whole(values)});
}

void Tower::project(const std::string& module, BufferId in, BufferId out, bool bias) const {
  const MatrixId weight =
      recorder.matrix({linear(module, width(out), width(in), bias)}, width(in), Recorder::Precision::at_least_8_bits);
  recorder.add(op::MatMul{in, weight, out, out == hidden});
}

void Tower::store(ColumnSlice keys, ColumnSlice values) const {
  recorder.add(op::StorePatches{keys, values});
  end_stage();
}

BufferId Tower::attend(BufferId queries, float scale, bool windowed) const {
  const BufferId out = recorder.buffer("attended", width(queries), Buffer::Rows::patches);
  recorder.add(op::AttendPatches{.queries = recorder.whole(queries), .scale = scale, .out = out, .windowed = windowed});
  return out;
}

BufferId Tower::merge(BufferId patches) const {
  const BufferId out = recorder.buffer("merged", width(patches) * program.token_patches, Buffer::Rows::merged);
  recorder.add(op::MergePatches{patches, out});
  return out;
}

BufferId Tower::pool(BufferId patches) const {
  const BufferId out = recorder.buffer("pooled", width(patches), Buffer::Rows::merged);
  recorder.add(op::PoolPatches{patches, out});
  return out;
}

void Tower::transpose(BufferId in, int rows, BufferId out) const {
  const int columns = width(in) / rows;
  std::vector<float> order;
  for (int column = 0; column < columns; ++column) {
    for (int row = 0; row < rows; ++row) order.push_back(static_cast<float>(row * columns + column));
  }
  recorder.add(op::Gather{in, recorder.vector(order), recorder.whole(out)});
}

}  // namespace quire
