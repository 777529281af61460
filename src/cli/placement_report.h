#pragma once

#include <string>
#include <vector>

#include "base/json_writer.h"
#include "engine/setup/decode_speed.h"
#include "engine/setup/placement.h"

// What goes where, for the start-up log and for `quire plan`.

namespace quire::cli {

struct ReportLine {
  std::string label;
  std::string text;
};

/// A line for each device, for any tier in the host's memory, and for the speed.
std::vector<ReportLine> report_placement(const Placement& placement, const DecodeSpeed& speed);

/// What a user may not have meant.
std::vector<std::string> placement_warnings(const Placement& placement, const EngineOptions& options);

/// Both add members to an object.
void write_placement(const Placement& placement, JsonWriter& json);
void write_speed(const DecodeSpeed& speed, JsonWriter& json);

}  // namespace quire::cli
