#pragma once

#include <cstring>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/rows.h"
#include "base/memory.h"

namespace quire::cpu {

/// The memory of a program's buffers, which is touched only as far as steps reach.
class Buffers {
 public:
  Buffers(const Program& program, const Capacity& capacity) : program_(program), capacity_(capacity) {
    for (int id = 0; id < std::ssize(program.buffers); ++id) {
      const Buffer& buffer = program.buffers[id];
      const std::size_t rows = is_pixels(BufferId(id)) ? 0 : most_rows(buffer);
      memory_.push_back(Mapping::anonymous(sizeof(float) * rows * padded_width(buffer.width)));
    }
  }

  /// All the rows that there is room for.
  Rows whole(BufferId id) const {
    const Buffer& buffer = program_.buffers[id.value()];
    return {memory_[id.value()].as<float>(), most_rows(buffer), buffer.width,
            static_cast<std::size_t>(padded_width(buffer.width))};
  }

  Rows of_step(const Step& step, BufferId id) const {
    Rows rows = whole(id);
    if (is_pixels(id)) rows.data = step.pixels;
    Buffer buffer = program_.buffers[id.value()];
    if (has_only_outputs_ && buffer.rows == Buffer::Rows::tokens) buffer.rows = Buffer::Rows::outputs;
    const auto [first, count] = step_rows(program_, buffer, step.batch);
    return {rows[first], count, rows.width, rows.stride};
  }

  Rows of_step(const Step& step, const ColumnSlice& slice) const {
    const Rows all = of_step(step, slice.buffer);
    return {all.data + slice.offset, all.count, slice.width, all.stride};
  }

  /// Until `restore_rows`, the buffers of tokens have only the rows that need logits.
  void keep_only_outputs(const Batch& batch) {
    for (int id = 0; id < std::ssize(program_.buffers); ++id) {
      if (program_.buffers[id].rows != Buffer::Rows::tokens) continue;
      const Rows all = whole(BufferId(id));
      for (int output = 0; const int row : batch.output_rows)
        std::memmove(all[output++], all[row], sizeof(float) * all.width);
    }
    has_only_outputs_ = true;
  }

  void restore_rows() { has_only_outputs_ = false; }
  bool has_only_outputs() const { return has_only_outputs_; }

 private:
  bool is_pixels(BufferId id) const { return program_.encoder && id == program_.encoder->pixels; }
  int most_rows(const Buffer& buffer) const { return capacity_.most_rows(program_, buffer); }

  const Program& program_;
  Capacity capacity_;
  std::vector<Mapping> memory_;
  bool has_only_outputs_ = false;
};

}  // namespace quire::cpu
