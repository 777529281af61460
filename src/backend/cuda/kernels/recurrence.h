#pragma once

#include "backend/cuda/kernels/step.h"
#include "backend/program.h"

// The recurrent layers of backend/program.h. Their states have the CPU's layout.

namespace quire::cuda {

/// Where one layer's pieces lie in a sequence's state.
struct StatePieces {
  PoolView pool;
  RecurrentPlace place;
};

struct Convolution {
  BatchArrays batch;
  StatePieces state;
  Rows in;
  int taps = 0;
  const float* weights = nullptr;
  const float* bias = nullptr;
  Activation activation = Activation::none;
  Rows out;  ///< Apart from `in`.
};

void convolve_rows(Stream stream, const Convolution& convolution);

struct DeltaRule {
  /// A column of the state lies in the registers of two lanes.
  static constexpr int kMostKeyDim = 256;

  BatchArrays batch;
  StatePieces state;
  int key_dim = 0;
  Rows queries;
  Rows keys;
  Rows values;
  Rows times;
  Rows strengths;
  const float* rates = nullptr;
  const float* time_bias = nullptr;
  bool tiled = false;
  Rows out;
};

void apply_delta_rule(Stream stream, const DeltaRule& rule);

struct SelectiveScan {
  /// A strip of the state lies in the registers of two warps.
  static constexpr int kMostKeyDim = 256;

  BatchArrays batch;
  StatePieces state;
  int key_dim = 0;
  Rows queries;
  Rows keys;
  Rows values;
  Rows times;
  const float* rates = nullptr;
  const float* time_bias = nullptr;
  const float* skips = nullptr;
  float least_step = 0;
  float most_step = 0;
  Rows out;
};

void apply_selective_scan(Stream stream, const SelectiveScan& scan);

}  // namespace quire::cuda
