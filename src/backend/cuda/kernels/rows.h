#pragma once

#include "backend/cuda/kernels/step.h"
#include "backend/program.h"

// Operations that work on each element, or only move rows. They are those of backend/program.h.

namespace quire::cuda {

void multiply_rows(Stream stream, Rows gate, Activation activation, Rows values, Rows out);
void activate_rows(Stream stream, Rows values, Activation activation);
void scale_rows(Stream stream, Rows values, float factor);
void soft_cap_rows(Stream stream, Rows values, float cap);
void clamp_rows(Stream stream, Rows in, float least, float most, Rows out);
void add_rows(Stream stream, Rows in, Rows out);
void standardize_rows(Stream stream, Rows values, const float* means, const float* scales);
void gather_columns(Stream stream, Rows in, const float* order, Rows out);

/// Of the first `dims` of each head.
struct Rotation {
  const float* table = nullptr;  ///< [rows][cosines, then sines]
  int dims = 0;
};

void rotate_rows(Stream stream, Rows in, int head_dim, Rotation rotation, Rows out);

/// out[row] = in[sources[row]]
void select_rows(Stream stream, Rows in, const int* sources, Rows out);
void merge_patches(Stream stream, Rows in, Rows out);
void pool_patches(Stream stream, Rows in, Rows out);

/// One of the encoder's sets of features, and the pages in which each token has all its sets side by side.
struct FeatureSet {
  Rows tile;
  PoolView pool;
  int index = 0;
  int sets = 0;
};

void save_features(Stream stream, const FeatureSet& set, DeviceArray<FeatureSaveInfo> saves);
void take_features(Stream stream, const FeatureSet& set, DeviceArray<FeatureRunInfo> runs, bool accumulate, Rows out);

}  // namespace quire::cuda
