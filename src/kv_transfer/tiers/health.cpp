#include "kv_transfer/tiers/health.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace quire::tiers {
namespace {

constexpr int kRestPerWait = 4;
constexpr Duration kLongestRest = std::chrono::seconds(10);
constexpr Duration kBetweenWarnings = std::chrono::minutes(1);

/// A tier that is skipped for being slow is not measured, so a measurement must run out.
constexpr Duration kMeasurementLasts = std::chrono::minutes(1);
constexpr double kReadFading = 0.75;

}  // namespace

bool Health::is_usable() const {
  const std::lock_guard lock(mutex_);
  return stuck_calls_ == 0 && clock_.elapsed() >= rest_until_;
}

bool Health::fails_at(Work work) const {
  const std::lock_guard lock(mutex_);
  return (failing_ & bit(work)) != 0;
}

bool Health::attempt(Work work, const std::function<void()>& call) {
  return is_usable() && run(work, call, true);
}

bool Health::insist(Work work, const std::function<void()>& call) {
  return run(work, call, false);
}

bool Health::run(Work work, const std::function<void()>& call, bool may_rest) {
  const Duration start = clock_.elapsed();
  try {
    call();
  } catch (const Error& error) {
    note_fault(work, error.what(), may_rest ? clock_.elapsed() - start : Duration());
    return false;
  }
  const std::lock_guard lock(mutex_);
  failing_ &= ~bit(work);
  if (failing_ == 0 && std::exchange(spell_was_logged_, false)) log::info("{} works again", label_);
  return true;
}

void Health::note_fault(Work work, std::string_view cause, Duration took) {
  const std::lock_guard lock(mutex_);
  const Duration now = clock_.elapsed();
  ++traffic_.failures;
  failing_ |= bit(work);
  if (took > std::chrono::milliseconds(100)) rest_until_ = now + std::min(kRestPerWait * took, kLongestRest);
  if (spell_was_logged_ || now < quiet_until_) return;
  spell_was_logged_ = true;
  quiet_until_ = now + kBetweenWarnings;
  log::warning("{} failed: {}; requests compute what it cannot supply", label_, cause);
}

void Health::count_stuck_calls(int change) {
  const std::lock_guard lock(mutex_);
  stuck_calls_ += change;
}

void Health::note_read(std::size_t bytes, Duration took) {
  const std::lock_guard lock(mutex_);
  const double kept = clock_.elapsed() < measured_until_ ? kReadFading : 0;
  traffic_.read_bytes += bytes;
  recent_seconds_ = recent_seconds_ * kept + to_seconds(took);
  recent_bytes_ = recent_bytes_ * kept + static_cast<double>(bytes);
  measured_until_ = clock_.elapsed() + kMeasurementLasts;
}

void Health::note_written(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  traffic_.written_bytes += bytes;
}

void Health::note_skipped() {
  const std::lock_guard lock(mutex_);
  ++traffic_.skipped_restores;
}

std::optional<double> Health::seconds_to_read(std::size_t bytes) const {
  const std::lock_guard lock(mutex_);
  if (recent_bytes_ == 0 || clock_.elapsed() >= measured_until_) return std::nullopt;
  return static_cast<double>(bytes) * recent_seconds_ / recent_bytes_;
}

TierStats Health::traffic() const {
  const std::lock_guard lock(mutex_);
  return traffic_;
}

}  // namespace quire::tiers
