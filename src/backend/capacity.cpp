#include "backend/capacity.h"

#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace {

int rows_per_token(const EncoderProgram& encoder, Buffer::Rows kind) {
  return kind == Buffer::Rows::patches || kind == Buffer::Rows::tile_patches ? encoder.token_patches : 1;
}

bool spans_tile(Buffer::Rows kind) {
  return kind == Buffer::Rows::tile_patches || kind == Buffer::Rows::tile_merged;
}

}  // namespace

int Capacity::most_rows(const Program& program, const Buffer& buffer) const {
  if (buffer.rows == Buffer::Rows::outputs) return outputs;
  if (buffer.rows == Buffer::Rows::tokens || !program.encoder) return rows;
  return (spans_tile(buffer.rows) ? tile_tokens : program.encoder->piece_tokens) *
         rows_per_token(*program.encoder, buffer.rows);
}

std::vector<std::size_t> Capacity::most_rotation_floats(const Program& program) const {
  std::vector<std::size_t> floats;
  const auto make_room = [&](std::span<const Operation> operations, std::size_t most) {
    for (const Operation& operation : operations) {
      const auto* rotate = std::get_if<op::Rotate>(&operation);
      if (rotate == nullptr) continue;
      if (rotate->table >= std::ssize(floats)) floats.resize(rotate->table + 1);
      floats[rotate->table] = std::max(floats[rotate->table], most * rotate->rotary_dim);
    }
  };
  for (const std::span<const Operation> pass : program.passes()) make_room(pass, rows);
  if (const std::optional<EncoderProgram>& encoder = program.encoder) {
    const int patches = encoder->piece_tokens * encoder->token_patches;
    for (const std::vector<Operation>& stage : encoder->stages) make_room(stage, patches);
  }
  return floats;
}

void require_room(std::string_view device, const DeviceRoom& room) {
  if (room.steps + room.pool <= room.free) return;
  fail(ErrorKind::bad_setting,
       "{} has {} free beside {} of weights, but a step's buffers take {} and the cache {}; lower --cache-memory, "
       "--max-context, --max-num-seqs or --prefill-step-size, or use --quantize",
       device, format_size(room.free), format_size(room.weights), format_size(room.steps), format_size(room.pool));
}

RowRange step_rows(const Program& program, const Buffer& buffer, const Batch& batch) {
  if (buffer.rows == Buffer::Rows::tokens) return {0, batch.rows()};
  if (buffer.rows == Buffer::Rows::outputs) return {0, static_cast<int>(batch.output_rows.size())};
  if (!batch.piece || !program.encoder) return {};
  const int each = rows_per_token(*program.encoder, buffer.rows);
  return {spans_tile(buffer.rows) ? batch.piece->first * each : 0, batch.piece->count * each};
}

}  // namespace quire
