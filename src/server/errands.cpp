#include "server/errands.h"

#include <utility>

#include "base/error.h"

namespace quire {

Errands::Errands(std::size_t limit, std::string doing) : limit_(limit), doing_(std::move(doing)) {}

std::stop_source Errands::start(std::function<void(const std::stop_token&)> work) {
  const std::lock_guard lock(mutex_);
  errands_.remove_if([](const Errand& errand) { return errand.ended.load(); });
  if (errands_.size() >= limit_)
    fail(ErrorKind::queue_full, "too many requests are {}; the limit is {}", doing_, limit_);

  // Listed only once its thread exists, which may fail.
  std::list<Errand> added(1);
  Errand& errand = added.front();
  errand.thread = std::jthread([&errand, work = std::move(work)](const std::stop_token& stop) mutable {
    std::exchange(work, nullptr)(stop);
    errand.ended = true;
  });
  errands_.splice(errands_.end(), added);
  return errand.thread.get_stop_source();
}

void Errands::stop() {
  const std::lock_guard lock(mutex_);
  for (Errand& errand : errands_) errand.thread.request_stop();
  errands_.clear();
}

}  // namespace quire
