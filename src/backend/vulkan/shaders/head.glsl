// One head or latent row in shared memory, for a workgroup of kHeadInvocations.

const int kHeadInvocations = 64;

shared float head[kDims];

// Multiplies by an orthogonal Hadamard matrix, which spreads outlier channels, and is its own inverse.
void spread_outliers(int first, int dims) {
  if (kBits == 16 || dims == 0) return;
  int size = dims & -dims;
  for (int distance = 1; distance < size; distance *= 2) {
    float scale = 2 * distance == size ? inversesqrt(float(size)) : 1.0;
    for (int pair = int(gl_LocalInvocationIndex); pair < dims / 2; pair += kHeadInvocations) {
      int at = first + pair / distance * 2 * distance + pair % distance;
      precise vec2 mixed = vec2(head[at] + head[at + distance], head[at] - head[at + distance]) * scale;
      head[at] = mixed.x;
      head[at + distance] = mixed.y;
    }
    barrier();
  }
}

// Takes one of `heads` from a row, pads it, and turns it to the basis of the codes. Only a latent row has a second part.
void load_head(Rows first_part, Rows second_part, int row, int number, int heads) {
  for (int dim = int(gl_LocalInvocationIndex); dim < kDims; dim += kHeadInvocations) {
    bool is_first = dim < kValueDims;
    int width = (is_first ? first_part.width : second_part.width) / heads;
    int within = is_first ? dim : dim - kValueDims;
    Floats values = is_first ? row_of(first_part, row) : row_of(second_part, row);
    head[dim] = within < width ? values.at[number * width + within] : 0.0;
  }
  barrier();
  spread_outliers(0, kValueDims);
  spread_outliers(kValueDims, kDims - kValueDims);
}
