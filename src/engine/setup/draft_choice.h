#pragma once

#include <optional>

#include "engine/setup/planner.h"
#include "text/tokenizer.h"

namespace quire {

/// A model together with its draft model or its MTP layer.
struct DraftedModel {
  Settings settings;
  WeightCount weights;

  /// None if the options ask for neither, or leave the choice to Quire and the model has no usable MTP layer. Throws
  /// Error(bad_setting) if they ask for what it lacks, and as `StoredModel::count` does.
  static std::optional<DraftedModel> choose(const StoredModel& stored, const Settings& settings,
                                            const EngineOptions& options);

  /// Its placement, given the model's own. A draft never changes the model's bits, so one that would by moving its
  /// layers is an Error(bad_setting). One that nobody asked for gives nothing, and also if it would displace weights or
  /// much of the context.
  std::optional<PlacedModel> place(const PlacedModel& alone, EngineOptions options, const Budgets& budgets) const;
};

/// Throws Error(bad_setting) unless both give their ordinary tokens the same ids.
void require_same_vocabulary(const Tokenizer& model, const Tokenizer& draft, std::string_view draft_name);

}  // namespace quire
