#include "kv_transfer/postponed_saves.h"

namespace quire {
namespace {

constexpr std::size_t kMostPostponedSaves = 1024;

/// About a million tokens, in under 10 MiB. The latest sequence is kept whatever its length.
constexpr std::size_t kMostPostponedCost = 1 << 16;

}  // namespace

void PostponedSaves::add(const tiers::KeyChain& keys, std::span<const StatePart> parts) {
  saves_.push_back({keys, {parts.begin(), parts.end()}});
  cost_ += saves_.back().cost();
  pending_ += parts.size();
  while (saves_.size() > kMostPostponedSaves || (saves_.size() > 1 && cost_ > kMostPostponedCost)) drop(saves_.begin());
}

void PostponedSaves::forget(const tiers::TenantTag& tenant) {
  for (auto save = saves_.begin(); save != saves_.end();) {
    save = save->keys.tenant() == tenant ? drop(save) : std::next(save);
  }
}

void PostponedSaves::hand_to(Saver& saver, const tiers::ModelDigests& model) {
  for (Save& save : saves_) {
    save.keys.set_model(model);
    saver.add(save.keys, save.parts, /*fresh=*/false);
  }
  clear();
}

void PostponedSaves::clear() {
  while (!saves_.empty()) drop(saves_.begin());
}

std::deque<PostponedSaves::Save>::iterator PostponedSaves::drop(const std::deque<Save>::iterator& save) {
  cost_ -= save->cost();
  pending_ -= save->parts.size();
  return saves_.erase(save);
}

}  // namespace quire
