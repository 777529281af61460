#include "engine/pin_keeper.h"

namespace quire {

void PinKeeper::remove(SequenceId id) {
  orders_.erase(id);
  cache_.pins().remove(id);
}

void PinKeeper::mark_lost(SequenceId id) {
  if (const auto order = orders_.find(id); order != orders_.end()) order->second->is_held = false;
}

void PinKeeper::note_displaced(const Sequence& sequence) {
  for (const SequenceId id : sequence.displaced_pins) mark_lost(id);
}

void PinKeeper::retire(Request& request) {
  Sequence& sequence = request.sequence;
  note_displaced(sequence);
  due_.insert(due_.end(), sequence.displaced_pins.begin(), sequence.displaced_pins.end());
  const auto order = orders_.find(sequence.cached.id);
  if (order == orders_.end() || request.update.finish != FinishReason::length) return;
  order->second->is_held = cache_.pin(sequence.cached);
  if (!order->second->is_held) due_.push_back(order->first);
}

void PinKeeper::forget(TenantId tenant) {
  for (const SequenceId id : cache_.pins().of(tenant)) {
    mark_lost(id);
    due_.push_back(id);
  }
}

std::vector<std::unique_ptr<Request>> PinKeeper::take_due() {
  std::vector<std::unique_ptr<Request>> requests;
  for (const SequenceId id : std::exchange(due_, {})) {
    const auto order = orders_.find(id);
    if (order != orders_.end()) requests.emplace_back(order->second->make_request())->sequence.cached.id = id;
  }
  return requests;
}

}  // namespace quire
