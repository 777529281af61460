#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/runtime.h"

// What kernels know of a step and of the pool. All pointers are the device's. step.cuh has the look-ups.

namespace quire::cuda {

/// Some columns of a buffer's rows. A buffer's rows start on 128 bytes and are padded with zeros, which stay; a slice
/// may start at any column.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;
  int stride = 0;  ///< A multiple of 32.

  constexpr float* operator[](int row) const { return data + static_cast<std::size_t>(row) * stride; }
};

struct alignas(16) RowInfo {
  int token = 0;  ///< Negative for the slot's last token.
  int slot = 0;
  int index = 0;  ///< In its sequence.
  int entry = 0;
};

/// One sequence's rows.
struct alignas(8) EntryInfo {
  int slot = 0;
  int first_row = 0;
  int rows = 0;
  int first_index = 0;
  int first_run = 0;
  int runs = 0;
  int adapter = -1;  ///< Negative for none.
  int keep = 0;
};

/// Stands for no block list.
inline constexpr int kNoList = -1;

// As StateRun, FeatureRun, FeatureSave and RowBlend of spec/step.h.

struct alignas(16) RunInfo {
  int first_row = 0;
  int rows = 0;
  int from = kNoList;
  int to = 0;
};

struct alignas(16) FeatureRunInfo {
  int first_row = 0;
  int rows = 0;
  int first = 0;
  int page = kNoList;
};

struct FeatureSaveInfo {
  int first = 0;
  int count = 0;
  int page = 0;
};

struct alignas(16) BlendInfo {
  int rows[4];
  float weights[4];
};

template <typename Element>
struct DeviceArray {
  const Element* data = nullptr;
  int count = 0;

  constexpr const Element& operator[](int index) const { return data[index]; }
  bool operator==(const DeviceArray&) const = default;
};

/// The rows of a step. Steps for which this is equal make the same launches, and so can share a graph.
struct BatchArrays {
  DeviceArray<RowInfo> rows;
  DeviceArray<EntryInfo> entries;
  DeviceArray<int> output_rows;
  DeviceArray<RunInfo> runs;
  DeviceArray<int> horizons;  ///< As in spec/step.h.
  int most_entry_rows = 0;
  const int* last_tokens = nullptr;  ///< [sequence slots]

  bool operator==(const BatchArrays&) const = default;
};

/// The pool's blocks, and the words of spec/page_tables.h. Only words that were edited, and only bytes that were
/// written, hold anything of use.
struct PoolView {
  std::byte* blocks = nullptr;
  std::size_t block_bytes = 0;
  int* words = nullptr;
};

/// Where one layer's part of each page lies: its group's table, and its place in a page.
struct LayerPages {
  PoolView pool;
  int slot_words = 0;
  int first_word = 0;
  int pinned = 0;
  int ring = 1;
  int block = 0;
  std::size_t offset = 0;
};

/// An edit's word and value, a copy's source and target, or a window's start and end.
struct alignas(8) IndexPair {
  int first = 0;
  int second = 0;
};

void edit_tables(Stream stream, const PoolView& pool, DeviceArray<IndexPair> edits);

/// No copy's target is another's source or target.
void copy_blocks(Stream stream, const PoolView& pool, DeviceArray<IndexPair> copies);

}  // namespace quire::cuda
