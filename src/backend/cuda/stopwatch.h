#pragma once

#include <vector>

#include "backend/cuda/device.h"

namespace quire::cuda {

/// Times parts of one step by events on the steps' stream.
class Stopwatch {
 public:
  Stopwatch(Device& device, std::size_t most_laps) : device_(device) {
    for (std::size_t lap = 0; lap < most_laps; ++lap) {
      laps_.push_back({device.create_event(true), device.create_event(true)});
    }
  }

  void reset() { used_ = 0; }

  /// Adds the time of what `launches` launches to one part of the timing. Laps may nest.
  template <typename Launches>
  void time(Duration StepTiming::* part, const Launches& launches) {
    Lap& lap = laps_.at(used_++);
    lap.part = part;
    device_.record(lap.start, device_.steps());
    launches();
    device_.record(lap.stop, device_.steps());
  }

  /// Once the step is over.
  StepTiming read() const {
    StepTiming timing;
    for (const Lap& lap : std::span(laps_).first(used_)) timing.*lap.part += device_.elapsed(lap.start, lap.stop);
    return timing;
  }

 private:
  struct Lap {
    Event start;
    Event stop;
    Duration StepTiming::* part = nullptr;
  };

  Device& device_;
  std::vector<Lap> laps_;
  std::size_t used_ = 0;
};

}  // namespace quire::cuda
