// 32 columns as integers: of a token's activations, or of a row of weights.

struct CodedBlock {
  uvec4 low;   // A signed byte for each of the first 16 columns,
  uvec4 high;  // and for each of the others.

  // Of activations: their scale, the sum of their codes, and that sum for each half.
  // Of weights: a scale for each half, and then an offset for each.
  vec4 terms;
};
