#include "backend/cuda/expert_slots.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/error.h"

namespace quire::cuda {
namespace {

/// The products add an expert's place to these addresses.
void place_in_first_slot(const op::Experts::Expert& expert, Weights& weights, const std::byte* slot) {
  for (const MatrixId id : matrices_of(expert)) {
    Matrix& matrix = weights.matrix(id);
    check(matrix.on_host.has_value(), "the host keeps all of a layer's experts, or none");
    check(matrix.first_band.empty() || matrix.first_band.data() == slot, "a matrix lies alike in all its experts");
    matrix.place_at(slot);
    slot += matrix.bytes;
  }
}

}  // namespace

/// Each class gets slots for the same share of its experts, and leaves what it cannot use to the smaller ones. Of
/// experts that were used equally a cache prefers the lowest number, so the layers' first experts come first.
std::vector<ExpertSlots::SizeClass> ExpertSlots::share_out(const ExpertLayout& layout, std::size_t most_bytes) {
  std::map<std::size_t, std::vector<Member>, std::greater<>> by_size;
  std::size_t wanted = 0;
  for (int expert = 0; expert < layout.most_layer_experts; ++expert) {
    for (int layer = 0; layer < std::ssize(layout.layers); ++layer) {
      if (expert >= layout.layers[layer].experts()) continue;
      by_size[layout.layers[layer].slot_bytes].push_back({layer, expert});
      wanted += layout.layers[layer].slot_bytes;
    }
  }
  std::vector<SizeClass> classes;
  std::size_t left = std::min(most_bytes, wanted);
  std::size_t place = layout.load_experts * layout.most_slot_bytes;
  for (const auto& [slot_bytes, members] : by_size) {
    const double share = std::min(1.0, static_cast<double>(left) / wanted);
    const auto slots = std::min<std::size_t>(std::lround(share * members.size()), left / slot_bytes);
    classes.push_back({slot_bytes, static_cast<ExpertPlace>(place), members,
                       ExpertCache(static_cast<int>(members.size()), static_cast<int>(slots))});
    place += slots * slot_bytes;
    left -= slots * slot_bytes;
    wanted -= members.size() * slot_bytes;
  }
  return classes;
}

std::size_t ExpertSlots::bytes_of(std::span<const SizeClass> classes) {
  std::size_t bytes = 0;
  for (const SizeClass& size_class : classes) bytes += size_class.cache.slots() * size_class.slot_bytes;
  return bytes;
}

ExpertSlots::ExpertSlots(Device& device, Weights& weights, cpu::HostExperts& host, const ExpertLayout& layout,
                         std::size_t most_bytes)
    : device_(device),
      layout_(layout),
      classes_(share_out(layout, most_bytes)),
      bytes_(bytes_of(classes_)),
      memory_(device.allocate(layout.load_experts * layout.most_slot_bytes + bytes_)),
      tables_(device.allocate(sizeof(ExpertPlace) * (layout.experts + layout.most_layer_experts))),
      uploader_(device, weights, host, layout, memory_.data()),
      memberships_(layout.experts) {
  for (SizeClass& size_class : classes_) {
    for (int number = 0; const auto [layer, expert] : size_class.members) {
      memberships_[layout.layers[layer].first + expert] = {&size_class, number++};
      place_in_first_slot(layout.layers[layer].operation->experts[expert], weights, memory_.data());
    }
  }
  mark_absent(entry(0, 0), layout.experts);
}

void ExpertSlots::mark_absent(ExpertPlace* entries, int count) {
  static_assert(kAbsent == -1);
  device_.fill(entries, 0xFF, sizeof(ExpertPlace) * count, device_.steps());
}

bool ExpertSlots::use(int layer, int expert, int tokens) {
  const auto [size_class, number] = memberships_[layout_.layers[layer].first + expert];
  size_class->cache.use(number, tokens);
  return size_class->cache.slot_of(number).has_value();
}

const ExpertPlace* ExpertSlots::stream(int layer, std::span<const int> experts) {
  finish_moves();
  ExpertPlace* table = tables_.as<ExpertPlace>() + layout_.experts;
  std::vector<ExpertUploader::Transfer> load;
  for (const int expert : experts) {
    const auto spare = static_cast<ExpertPlace>(load.size() * layout_.most_slot_bytes);
    load.push_back({&layout_.layers[layer].operation->experts[expert], spare, table + expert});
  }
  uploader_.send(load);
  mark_absent(table, layout_.layers[layer].experts());
  uploader_.deliver();
  return table;
}

bool ExpertSlots::move_up() {
  finish_moves();
  std::vector<ExpertUploader::Transfer> load;
  for (SizeClass& size_class : classes_) {
    size_class.cache.release();
    while (std::ssize(load) < layout_.load_experts) {
      const std::optional<ExpertCache::Move> move = size_class.cache.begin_best_move();
      if (!move) break;
      load.push_back(start(moves_.emplace_back(Move{&size_class, *move})));
    }
  }
  if (load.empty()) return false;
  try {
    uploader_.send(load);
  } catch (const Error& error) {
    // A step that needs one of these experts will fail, and tell why.
    if (error.kind() != ErrorKind::io) throw;
    for (const auto& [size_class, move] : moves_) {
      size_class->cache.cancel(move);
      if (move.evicted) filled_bytes_ -= size_class->slot_bytes;
    }
    moves_.clear();
  }
  return !moves_.empty();
}

ExpertUploader::Transfer ExpertSlots::start(const Move& move) {
  const SizeClass& size_class = *move.size_class;
  if (move.move.evicted) {
    const auto [layer, expert] = size_class.members[*move.move.evicted];
    mark_absent(entry(layer, expert), 1);
  }
  const auto [layer, expert] = size_class.members[move.move.expert];
  return {&layout_.layers[layer].operation->experts[expert],
          size_class.first_place + static_cast<ExpertPlace>(move.move.slot * size_class.slot_bytes),
          entry(layer, expert)};
}

void ExpertSlots::finish_moves() {
  if (moves_.empty()) return;
  uploader_.deliver();
  for (const auto& [size_class, move] : moves_) {
    size_class->cache.finish(move);
    if (!move.evicted) filled_bytes_ += size_class->slot_bytes;
  }
  moves_.clear();
}

}  // namespace quire::cuda
