#pragma once

#include "backend/cpu/repack_job.h"

namespace quire::cpu {

/// Of the block that a plan repacks.
constexpr int plan_columns(WeightFormat format) {
  return std::max(facts_of(format).columns, kBlockColumns);
}

/// How to repack rows like these to their own format, leaving out any scales that lie apart; or null if no plan can.
/// It does not hold for a NaN of fp8. Any thread may ask. The first call for a format takes a few milliseconds.
const RepackPlan* repack_plan_for(const StoredRows& rows);

}  // namespace quire::cpu
