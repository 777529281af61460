#pragma once

namespace quire::cpu {

/// Some consecutive visits to one expert, among those of a step.
struct ExpertVisits {
  int expert = 0;
  int first = 0;
  int count = 0;
};

}  // namespace quire::cpu
