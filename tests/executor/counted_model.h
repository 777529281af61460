#pragma once

#include "engine/harness.h"
#include "engine/setup/stored_model.h"
#include "executor/program_cuts.h"

namespace quire::testing {

/// A model's program and layout, and all the places where it may be cut.
struct CountedModel {
  CountedModel(const std::filesystem::path& path, const EngineOptions& options = {})
      : stored(StoredModel::open(path, options)),
        settings(settle(options, stored.model())),
        program(stored.count(settings.load).program),
        cuts(allowed_cuts(program)) {}

  StoredModel stored;
  Settings settings;
  Program program;
  std::vector<int> cuts;
};

}  // namespace quire::testing
