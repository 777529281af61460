#pragma once

#include <vector>

#include "scheduler/sequence.h"

namespace quire {

/// One step, from a fixed ring.
struct Plan {
  Batch batch;
  std::vector<Sequence*> sequences;  ///< For each entry; null once it has been removed.
  std::vector<PageLease> leases;     ///< On the features that it reads.
  std::vector<int> long_rows;        ///< Those of sequences whose scope is long, in order.
  Sequence* encoding = nullptr;      ///< The one whose turn the piece took, until it is removed.
  int drafted = 0;                   ///< Rows that are draft tokens.
  bool uses_encoder = false;         ///< It writes or reads the encoder's workspace.
  bool feeds_draft = false;          ///< A round of the draft's passes follows it.
  bool has_prompts = false;          ///< Among its rows.

  /// Empties it and keeps its memory.
  void clear() {
    batch.clear();
    sequences.clear();
    long_rows.clear();
    drafted = 0;
    uses_encoder = has_prompts = false;
  }
};

}  // namespace quire
