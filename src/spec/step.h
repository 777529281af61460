#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "spec/page_tables.h"
#include "spec/vision.h"

namespace quire {

/// Stands for the token that the sampler last drew for the entry's slot, which the host may not have seen yet. Only an
/// entry's first row may have it.
inline constexpr TokenId kLastSampled = -1;

// In place of a row of the model's last step, an MTP layer may take zeros, or its own last output for the slot.
inline constexpr int kNoHidden = -1;
inline constexpr int kLastDrafted = -2;

inline constexpr int kNoAdapter = -1;

/// One sequence's share of a batch.
struct BatchEntry {
  TokenRange tokens;
  int first_row = 0;
  SequenceSlot slot;
  int first_run = 0;  ///< Into Batch::runs.
  int runs = 0;

  /// Its last rows that are computed only because earlier rows of their tile see them. They are not committed.
  int lookahead = 0;

  int adapter = kNoAdapter;
  int keep = 0;                        ///< For AttentionSpan::with_keep.
  TokenIndex second_text{kUnlimited};  ///< For an encoder that reads a pair: tokens from here on have the type 1.
};

/// Some consecutive rows of an entry, and where the recurrent state is before and after them. An entry's runs cover its
/// rows in order. Each may read what the one before it wrote, and may write over what it reads.
struct StateRun {
  int first_row = 0;
  int rows = 0;
  std::optional<BlockList> from;  ///< None for zeros.
  BlockList to;
};

/// A token's rotary position on each of three axes: time, row and column. Text has the same on all.
using Place = std::array<Position, 3>;

/// Some tokens of one tile, in one stage of the encoder. The backend has room for one tile's work and features, which
/// last from step to step; so at most one step in flight may encode or read them.
struct EncoderPiece {
  TileSpan tile;
  int stage = 0;
  int first = 0;  ///< In the encoder's order: see spec/tile_windows.h.
  int count = 0;
};

/// Consecutive rows that take features in place of their tokens' embeddings.
struct FeatureRun {
  int first_row = 0;
  int rows = 0;
  int first = 0;                  ///< The first row's place among the features of the tile or of the page.
  std::optional<BlockList> page;  ///< None for the tile that the encoder last finished.
};

/// Copies some of the encoder's features to the start of a page.
struct FeatureSave {
  int first = 0;
  int count = 0;
  BlockList page;
};

struct BlockCopy {
  BlockId from;
  BlockId to;
};

/// The ragged work of one step: a row for each token, with no padding and no mask.
struct Batch {
  std::vector<BatchEntry> entries;
  std::vector<TokenId> tokens;   ///< [rows]
  std::vector<Place> positions;  ///< [rows]
  std::vector<int> output_rows;  ///< The rows that need logits, in order.
  std::vector<StateRun> runs;    ///< None for a model without recurrent layers.

  /// [rows], or none for a model without bidirectional layers. Where a row's keys end in those layers: after its tile,
  /// or else after its own token. That is never past its entry's end.
  std::vector<TokenIndex> horizons;

  /// Applied first, and after all earlier steps, so that each step sees the tables as they were when it was planned. No
  /// word is edited twice.
  std::vector<TableEdit> edits;
  std::vector<BlockCopy> copies;  ///< Done before any layer runs.

  /// These happen in this order, before the rows. A batch with a piece or a save may have no rows.
  std::optional<EncoderPiece> piece;
  std::vector<FeatureSave> saves;
  std::vector<FeatureRun> features;

  /// The program's draft runs in place of its model. Such a batch has no copies and nothing of an image.
  bool is_draft = false;
  std::vector<int> hidden_rows;  ///< [rows], for an MTP layer: whose hidden state each takes.

  int rows() const { return static_cast<int>(tokens.size()); }

  const BatchEntry& entry_of(int row) const {
    return *(std::ranges::upper_bound(entries, row, {}, &BatchEntry::first_row) - 1);
  }

  /// Empties the batch and keeps its memory.
  void clear() {
    entries.clear();
    tokens.clear();
    positions.clear();
    output_rows.clear();
    runs.clear();
    horizons.clear();
    edits.clear();
    copies.clear();
    piece.reset();
    saves.clear();
    features.clear();
    hidden_rows.clear();
  }
};

/// A weighted sum of some rows of a table.
struct RowBlend {
  std::array<int, 4> rows{};
  std::array<float, 4> weights{};
};

using BufferId = Index<struct BufferIdTag>;

/// The step's rows of one of a program's buffers, in the host's memory: [rows][`padded_width` of its columns].
struct HostRows {
  BufferId buffer;
  std::span<float> floats;
};

/// Everything that the host gives a forward pass.
struct Step {
  const Batch& batch;

  /// For each of the model's rotary tables: [rows, or the piece's patches][cosines, then sines].
  std::span<const std::vector<float>> rotations;

  /// For a piece of the encoder's first stage: [patches][pixel values, padded], and a blend for each patch if the
  /// encoder has learned positions.
  float* pixels = nullptr;
  std::span<const RowBlend> blends;

  /// If the encoder has windows: for each of the piece's patches, the patches of its window.
  std::span<const TokenRange> windows;

  /// For a part of a model or for MTP, with no other step in flight: what buffers start with, and those to copy out.
  /// The latter must last until the step's result has been given, and are filled by then.
  std::span<const HostRows> received;
  std::span<const HostRows> passed_on;
};

/// The stride of a row of activations or logits.
constexpr int padded_width(int width) {
  return round_up(width, 32);
}

}  // namespace quire
