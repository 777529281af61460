#pragma once

#include <span>

#include "backend/program.h"

namespace quire::cpu {

/// The end of a forward pass, which only the rows that need logits have to go through.
struct PassTail {
  /// No operation from here on writes to the cache, so a step without such rows ends here.
  std::size_t after_state = 0;

  /// None from here on asks which token a row is for, so the other rows can be dropped.
  std::size_t after_tokens = 0;

  explicit PassTail(std::span<const Operation> operations = {}) {
    for (std::size_t at = 0; at < operations.size(); ++at) {
      const Operation& operation = operations[at];
      const bool stores = is_any<op::StoreKv, op::StoreRow, op::Convolve, op::DeltaRule, op::SelectiveScan>(operation);
      if (stores) after_state = at + 1;
      if (stores ||
          is_any<op::Embed, op::Rotate, op::Attend, op::ChooseRows, op::AttendRows, op::TakeFeatures, op::LowRank>(
              operation)) {
        after_tokens = at + 1;
      }
    }
  }
};

}  // namespace quire::cpu
