#pragma once

#include "backend/cuda/kernels/attention.h"

// What comes before attention: keys and values go to their slots, in the CPU's bytes, and queries to scratch memory.

namespace quire::cuda {

/// An RMS norm of each head, in place. There is none without weights.
struct HeadNorm {
  const float* weights = nullptr;
  float epsilon = 0;
};

/// A rotation, in place and after the norms, of the queries and the keys. There is none while `dims` is 0.
struct HeadRotation {
  const float* table = nullptr;  ///< [rows][cosines, then sines]
  int dims = 0;
};

/// The queries, the pinned ones, or the keys and values may be left out.
struct HeadArguments {
  DeviceArray<RowInfo> rows;
  LayerPages pages;
  KvFormat format;
  Rows keys;
  Rows values;
  Rows queries;
  Rows pinned_queries;
  float scale = 1;
  PreparedQueries prepared;
  HeadNorm query_norm;
  HeadNorm key_norm;
  HeadRotation rotation;
};

/// Stores keys and values, and prepares queries, in one launch.
void place_heads(Stream stream, const HeadArguments& arguments);

struct StoreRowArguments {
  DeviceArray<RowInfo> rows;
  LayerPages pages;
  RowFormat format;
  Rows plain;
  Rows rotary;
};

void store_latent_rows(Stream stream, const StoreRowArguments& arguments);

struct RowQueryArguments {
  RowFormat format;
  Rows plain;
  Rows rotary;
  Rows pinned_rotary;  ///< May be left out.
  float scale = 1;
  PreparedQueries prepared;
};

void prepare_row_queries(Stream stream, const RowQueryArguments& arguments);

}  // namespace quire::cuda
