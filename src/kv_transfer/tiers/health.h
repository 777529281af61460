#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "spec/transfers.h"

namespace quire::tiers {

/// Turns the faults of one tier or peer into misses, and measures it. Any thread may use it.
///
/// A spell of faults costs one line in the log. After a fault the tier rests for four times as long as the fault took
/// to show, so one that refuses at once is tried again at once, and one that hangs delays few requests.
class Health {
 public:
  enum class Work { finding, reading, writing };

  /// `label` names it in the log.
  explicit Health(std::string label, const Clock& clock = system_clock()) : label_(std::move(label)), clock_(clock) {}

  bool is_usable() const;
  bool fails_at(Work work) const;

  /// Runs `call` if the tier is usable, and says whether it ran without throwing Error.
  bool attempt(Work work, const std::function<void()>& call);

  /// The same, even while the tier rests. A fault starts no rest, so work that keeps failing holds up no other.
  bool insist(Work work, const std::function<void()>& call);

  void note_fault(Work work, std::string_view cause, Duration took);

  /// While a call that was given up on has not returned, the tier is not usable.
  void count_stuck_calls(int change);

  void note_read(std::size_t bytes, Duration took);
  void note_written(std::size_t bytes);
  void note_skipped();

  /// From the reads of the last minute, if there were any.
  std::optional<double> seconds_to_read(std::size_t bytes) const;

  TierStats traffic() const;  ///< Since start-up. It has no name.

 private:
  static unsigned bit(Work work) { return 1U << static_cast<int>(work); }

  bool run(Work work, const std::function<void()>& call, bool may_rest);

  const std::string label_;
  const Clock& clock_;

  mutable std::mutex mutex_;
  TierStats traffic_;
  unsigned failing_ = 0;  ///< A bit for each kind of work whose last try failed.
  int stuck_calls_ = 0;
  bool spell_was_logged_ = false;
  Duration rest_until_{};
  Duration quiet_until_{};
  Duration measured_until_{};
  double recent_seconds_ = 0;
  double recent_bytes_ = 0;
};

}  // namespace quire::tiers
