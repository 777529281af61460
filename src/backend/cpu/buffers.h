#pragma once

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
      const bool in_step = BufferId(id) == program.logits || is_pixels(BufferId(id));
      const Buffer& buffer = program.buffers[id];
      memory_.push_back(
          Mapping::anonymous(in_step ? 0 : sizeof(float) * most_rows(buffer) * padded_width(buffer.width)));
    }
  }

  /// All the rows that there is room for.
  Rows whole(BufferId id) const {
    const Buffer& buffer = program_.buffers[id.value()];
    return {memory_[id.value()].as<float>(), most_rows(buffer), buffer.width,
            static_cast<std::size_t>(padded_width(buffer.width))};
  }

  Rows of_step(const Step& step, BufferId id) const {
    const Batch& batch = step.batch;
    const Buffer::Rows kind = program_.buffers[id.value()].rows;
    Rows rows = whole(id);
    if (id == program_.logits) rows.data = step.logits;
    if (is_pixels(id)) rows.data = step.pixels;
    if (kind == Buffer::Rows::tokens) rows.count = batch.rows();
    if (kind == Buffer::Rows::outputs) rows.count = static_cast<int>(batch.output_rows.size());
    if (kind < Buffer::Rows::patches || !batch.piece) return rows;
    rows.count = batch.piece->count * token_rows(kind);
    if (kind >= Buffer::Rows::view_patches) rows.data = rows[batch.piece->first * token_rows(kind)];
    return rows;
  }

 private:
  bool is_pixels(BufferId id) const { return program_.encoder && id == program_.encoder->pixels; }

  int token_rows(Buffer::Rows kind) const {
    const bool patches = kind == Buffer::Rows::patches || kind == Buffer::Rows::view_patches;
    return patches && program_.encoder ? program_.encoder->token_patches : 1;
  }

  int most_rows(const Buffer& buffer) const {
    if (buffer.rows < Buffer::Rows::patches || !program_.encoder) return capacity_.rows;
    const bool whole_view = buffer.rows >= Buffer::Rows::view_patches;
    return (whole_view ? capacity_.view_tokens : program_.encoder->piece_tokens) * token_rows(buffer.rows);
  }

  const Program& program_;
  Capacity capacity_;
  std::vector<Mapping> memory_;
};

}  // namespace quire::cpu
