#pragma once

#include <vector>

#include "scheduler/sequence.h"

namespace quire {

/// One step, from a fixed ring.
struct Plan {
  Batch batch;
  std::vector<Sequence*> sequences;  ///< For each entry; null once it has been preempted or removed.
  std::vector<PageLease> leases;
  Sequence* encoding = nullptr;  ///< The one whose turn the piece took, until it is preempted or removed.
  int drafted = 0;               ///< Rows that are draft tokens.
  bool uses_encoder = false;     ///< It writes or reads the encoder's workspace.
  bool has_prompts = false;      ///< Among its rows.
  bool in_flight = false;
};

}  // namespace quire
