#include "backend/cpu/weights/expert_slots.h"

#include <algorithm>

namespace quire::cpu {

ExpertSlots::ExpertSlots(MatrixHomes& where, std::span<const op::Experts* const> layers)
    : where_(where), keys_(where.matrices.size()) {
  std::size_t most = 0;
  for (const op::Experts* layer : layers) most = std::max(most, layer->experts.size());
  // The last experts of each layer are loaded first, since a GPU starts with the first.
  for (std::size_t rank = 0; rank < most; ++rank) {
    for (const op::Experts* layer : layers) {
      if (rank < layer->experts.size()) add(layer->experts.rbegin()[static_cast<std::ptrdiff_t>(rank)]);
    }
  }
}

void ExpertSlots::add(const op::Experts::Expert& expert) {
  std::vector<MatrixId> absent;
  std::size_t bytes = 0;
  for (const MatrixId id : {expert.gate, expert.up, expert.down}) {
    const PackedMatrix& matrix = where_.matrices[id.value()];
    if (matrix.data != nullptr || std::ranges::count(absent, id) > 0) continue;
    absent.push_back(id);
    bytes += WeightArena::room_for(matrix.bytes());
  }
  if (absent.empty()) return;
  auto size = std::ranges::find(sizes_, bytes, &Size::bytes);
  if (size == sizes_.end()) size = sizes_.insert(size, {bytes});
  const Key key{static_cast<int>(size - sizes_.begin()), static_cast<int>(size->experts.size())};
  size->experts.push_back(std::move(absent));
  keys_[expert.down.value()] = key;
  filling_order_.push_back(key);
}

void ExpertSlots::allocate(std::size_t bytes, WeightArena& arena) {
  std::size_t wanted = 0;
  for (const Size& size : sizes_) wanted += size.bytes * size.experts.size();
  std::size_t taken = 0;
  for (Size& size : sizes_) {
    const auto experts = static_cast<int>(size.experts.size());
    const double share = std::min(1.0, static_cast<double>(bytes - taken) / static_cast<double>(wanted));
    const auto slots =
        static_cast<int>(std::min(static_cast<std::size_t>(share * experts), (bytes - taken) / size.bytes));
    size.cache.emplace(experts, slots);
    size.memory = arena.allocate(slots * size.bytes);
    taken += slots * size.bytes;
    wanted -= experts * size.bytes;
  }
}

std::size_t ExpertSlots::free_bytes() const {
  std::size_t bytes = 0;
  for (const Size& size : sizes_) bytes += size.bytes * size.cache->free_slots();
  return bytes;
}

void ExpertSlots::use(const op::Experts::Expert& expert, int tokens) {
  const Key key = keys_[expert.down.value()];
  if (key.size >= 0) sizes_[key.size].cache->use(key.expert, tokens);
}

void ExpertSlots::admit(const op::Experts::Expert& expert) {
  const Key key = keys_[expert.down.value()];
  if (key.size >= 0) begin_move(key);
}

bool ExpertSlots::begin_move(Key key) {
  Size& size = sizes_[key.size];
  if (size.cache->slot_of(key.expert) || size.cache->is_moving(key.expert)) return false;
  const std::optional<ExpertCache::Move> move = size.cache->begin_move(key.expert);
  if (!move) return false;
  if (move->evicted) vacate(size.experts[*move->evicted]);
  std::byte* home = size.memory + move->slot * size.bytes;
  for (const MatrixId id : size.experts[key.expert]) {
    where_.homes[id.value()] = home;
    home += WeightArena::room_for(where_.matrices[id.value()].bytes());
  }
  moves_.emplace_back(key.size, *move);
  return true;
}

void ExpertSlots::vacate(const std::vector<MatrixId>& matrices) {
  for (const MatrixId id : matrices) where_.matrices[id.value()].data = where_.homes[id.value()] = nullptr;
}

std::vector<MatrixId> ExpertSlots::fill(std::size_t bytes) {
  std::vector<MatrixId> matrices;
  for (std::size_t given = 0, tried = 0; given < bytes && tried < filling_order_.size(); ++tried) {
    const Key key = filling_order_[next_to_fill_++ % filling_order_.size()];
    const Size& size = sizes_[key.size];
    if (size.cache->free_slots() == 0 || !begin_move(key)) continue;
    std::ranges::copy(size.experts[key.expert], std::back_inserter(matrices));
    given += size.bytes;
  }
  return matrices;
}

void ExpertSlots::settle() {
  for (const auto& [index, move] : moves_) {
    Size& size = sizes_[index];
    const std::vector<MatrixId>& matrices = size.experts[move.expert];
    if (std::ranges::all_of(matrices, [&](MatrixId id) { return where_.matrices[id.value()].data != nullptr; })) {
      size.cache->finish(move);
    } else {
      vacate(matrices);
      size.cache->cancel(move);
    }
  }
  moves_.clear();
  for (Size& size : sizes_) size.cache->release();
}

}  // namespace quire::cpu
