#pragma once

#include <algorithm>

#include "base/clock.h"

namespace quire::vulkan {

/// An estimate of what a kernel does, in simple instructions of one invocation.
using Work = double;

/// How much work a submission may hold. A driver resets a GPU that stays in one for too long, which may be 2 s.
class Pace {
 public:
  /// `rate` is the work that the slowest device of its kind does in a second.
  Pace(Duration submission, double rate) : submission_(submission), least_rate_(rate / kDeepestFall), rate_(rate) {}

  Work budget() const { return rate_ * to_seconds(submission_); }

  /// A small step says little, since most of its time is overhead.
  void learn(Work work, Duration took) {
    if (took <= Duration() || (work < budget() / 2 && took < submission_)) return;
    rate_ = std::clamp(work / to_seconds(took), least_rate_, rate_ * kSteepestRise);
  }

 private:
  static constexpr double kSteepestRise = 8;
  static constexpr double kDeepestFall = 100;  ///< A step may also be slow because another program has the GPU.

  Duration submission_;
  double least_rate_;
  double rate_;
};

}  // namespace quire::vulkan
