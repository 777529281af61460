// What every kernel shares. Memory is reached by address, so there are no descriptors. Arguments are push constants,
// which a struct beside each command mirrors.
//
// All arithmetic is `precise`, and each FMA is written out, so that a driver has no freedom to give two kernels, or two
// places in one, different bits. `precise` covers only its own function.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#define Address uint64_t
#define ARRAY(Name, Element, alignment) \
  layout(buffer_reference, scalar, buffer_reference_align = alignment) buffer Name { Element at[]; }
#define CONSTANT_ARRAY(Name, Element, alignment) \
  layout(buffer_reference, scalar, buffer_reference_align = alignment) restrict readonly buffer Name { Element at[]; }

ARRAY(Floats, float, 4);
ARRAY(Ints, int, 4);
CONSTANT_ARRAY(UnalignedQuads, vec4, 4);

// Some columns of a buffer of activations.
struct Rows {
  Address data;
  int stride;
  int width;
};

Floats row_of(Rows rows, int row, int column) {
  return Floats(rows.data + 4ul * (uint64_t(row) * uint64_t(rows.stride) + uint64_t(column)));
}

Floats row_of(Rows rows, int row) {
  return row_of(rows, row, 0);
}

// Four of a row's columns. What lies beyond its width may be anything, and so is not multiplied even by a weight of 0.
vec4 load_columns(Floats row, int column, int width) {
  if (column + 4 <= width) return UnalignedQuads(Address(row)).at[column / 4];
  vec4 some = vec4(0.0);
  [[unroll]] for (int at = 0; at < 3; ++at) {
    if (column + at < width) some[at] = row.at[column + at];
  }
  return some;
}

int blocks_in(int columns) {
  return (columns + 31) / 32;
}

uvec4 bytes_of(uint word) {
  return (uvec4(word) >> uvec4(0, 8, 16, 24)) & 0xFFu;
}

uint word_of(uvec4 bytes) {
  return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// An integer that orders as `value` does, and gives even NaN a place.
int sort_key(float value) {
  int bits = floatBitsToInt(value);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}

const float kLowest = -3.4028234e38;

// value * sigmoid(x)
float times_sigmoid(float value, float x) {
  precise float result = value / (1.0 + exp(min(-x, 80.0)));
  return result;
}

// Within 1e-7, by formula 26.2.17 of Abramowitz and Stegun.
float normal_share_below(float x) {
  float t = 1.0 / fma(abs(x), 0.2316419, 1.0);
  float series = t * fma(t, fma(t, fma(t, fma(t, 1.330274429, -1.821255978), 1.781477937), -0.356563782), 0.319381530);
  precise float tail = series * exp(fma(x * x, -0.5, -0.918938533));
  precise float share = x < 0.0 ? tail : 1.0 - tail;
  return share;
}

// The values of quire::Activation.
const int kSigmoid = 1;
const int kSilu = 2;
const int kGeluTanh = 3;
const int kGelu = 4;
const int kGateGeluTanh = 5;
const int kRelu = 6;

float activated(float x, int activation) {
  precise float result = x;
  if (activation == kSigmoid) result = times_sigmoid(1.0, x);
  if (activation == kSilu) result = times_sigmoid(x, x);
  // (1 + tanh(y)) / 2 is sigmoid(2y).
  if (activation == kGeluTanh || activation == kGateGeluTanh) {
    result = times_sigmoid(x, x * fma(x * x, 1.59576912 * 0.044715, 1.59576912));
  }
  if (activation == kRelu) result = x < 0.0 ? 0.0 : x;
  if (activation == kGelu) result = x * normal_share_below(x);
  return result;
}
