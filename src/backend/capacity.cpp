#include "backend/capacity.h"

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

RowRange step_rows(const Program& program, const Buffer& buffer, const Batch& batch) {
  if (buffer.rows == Buffer::Rows::tokens) return {0, batch.rows()};
  if (buffer.rows == Buffer::Rows::outputs) return {0, static_cast<int>(batch.output_rows.size())};
  if (!batch.piece || !program.encoder) return {};
  const int each = rows_per_token(*program.encoder, buffer.rows);
  return {spans_tile(buffer.rows) ? batch.piece->first * each : 0, batch.piece->count * each};
}

}  // namespace quire
