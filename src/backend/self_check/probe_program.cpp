#include "backend/self_check/probe_program.h"

#include "backend/self_check/random_weights.h"
#include "base/error.h"

namespace quire::probing {

BufferId ProbeProgram::add_buffer(int width, Buffer::Rows rows) {
  program.buffers.push_back({width, rows});
  return BufferId(static_cast<int>(program.buffers.size()) - 1);
}

MatrixId ProbeProgram::add_matrix(WeightCatalog::Matrix shape) {
  matrices.push_back(std::move(shape));
  return kOnesTable + static_cast<int>(matrices.size());
}

MatrixId ProbeProgram::input_table(int width) {
  const auto [table, is_new] = input_tables.try_emplace(width);
  if (is_new) table->second = add_matrix({{PackedForm()}, kInputRows, width});
  return table->second;
}

BufferId ProbeProgram::add_input(int width) {
  const BufferId id = add_buffer(width);
  add(op::Embed{input_table(width), 1, id});
  return id;
}

void ProbeProgram::load(WeightSink& backend) const {
  const std::vector<float> ones(kInputRows, 1);
  MatrixId last = backend.add_matrix(
      {{{.data = reinterpret_cast<const std::byte*>(ones.data()), .row_stride = 1, .count = kInputRows}}, 1});
  RandomWeights random;
  for (const WeightCatalog::Matrix& shape : matrices) last = random.add_matrix(shape, backend);
  check(last - kOnesTable == std::ssize(matrices), "a backend numbers its matrices in order");
  for (const std::vector<float>& values : vectors) backend.add_vector(values);
}

}  // namespace quire::probing
