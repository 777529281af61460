// Rows of a table: a token's embedding, or a blend of four added to a patch. Those of other pieces are passed over.

#version 460
#include "common.glsl"
#include "weights.glsl"

layout(local_size_x = 64) in;

struct Blend {
  int rows[4];
  float weights[4];
};
CONSTANT_ARRAY(Blends, Blend, 4);

layout(push_constant, scalar) uniform Arguments {
  Rows outputs;
  Pieces pieces;
  Ints tokens;  // The complement of a sequence slot stands for that slot's last token.
  Ints last_tokens;
  Address blends;  // In place of the tokens.
  int first_row;
  int rows;
  int panel_bytes;
  float scale;
};

int token_at(int place) {
  int token = tokens.at[place];
  return token < 0 ? last_tokens.at[~token] : token;
}

void main() {
  int quad = int(gl_GlobalInvocationID.x);
  int place = int(gl_WorkGroupID.y);
  Floats output_row = row_of(outputs, place, quad * 4);
  int columns = min(outputs.width - quad * 4, 4);
  bool blending = blends != 0ul;
  for (int tap = 0; tap < (blending ? 4 : 1) && columns > 0; ++tap) {
    int row = (blending ? Blends(blends).at[place].rows[tap] : token_at(place)) - first_row;
    float weight = blending ? Blends(blends).at[place].weights[tap] : scale;
    if (row < 0 || row >= rows) continue;
    precise vec4 values = load_quad(open_block(pieces.at[0], panel_bytes, row, quad / 8), quad % 8) * weight;
    for (int at = 0; at < columns; ++at) {
      precise float value = blending ? output_row.at[at] + values[at] : values[at];
      output_row.at[at] = value;
    }
  }
}
