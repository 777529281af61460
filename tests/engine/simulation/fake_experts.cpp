#include "engine/simulation/fake_experts.h"

#include <algorithm>

#include "scheduler/fake_device.h"

namespace quire::testing {

FakeExperts::FakeExperts(const World::Experts& shape, Dice& dice, SimulationReport& report)
    : shape_(shape),
      dice_(dice),
      report_(report),
      gpu_{{shape.count(), shape.gpu_slots}, Event::late_moves, Event::failed_moves, Event::cancelled_moves},
      host_{{shape.count(), shape.host_slots}, Event::late_reads, Event::failed_reads, Event::cancelled_reads} {}

bool FakeExperts::run(const Batch& batch) {
  ++steps_;
  for (int layer = 0; layer < shape_.layers; ++layer) {
    if (!run_layer(batch, layer)) return false;
  }
  return true;
}

std::vector<int> FakeExperts::route(const Batch& batch, int layer) const {
  std::vector<int> rows(shape_.per_layer);
  for (int row = 0; row < batch.rows(); ++row) {
    // The popular experts change as a sequence goes on.
    const int position = batch.positions[row][0].value();
    Dice router(mix(mix(layer, position), batch.tokens[row]));
    const int one = router.below(rows.size());
    ++rows[(std::min(one, router.below(rows.size())) + position / 16) % rows.size()];
  }
  return rows;
}

bool FakeExperts::run_layer(const Batch& batch, int layer) {
  struct Product {
    int expert;
    const std::optional<int>* content;
  };
  std::vector<Product> products;
  std::vector<int> in_file;
  const auto find = [&](Memory& memory, int expert, int rows) {
    memory.cache.use(expert, rows);
    const std::optional<int> slot = memory.cache.slot_of(expert);
    if (slot) products.push_back({expert, &memory.contents.at(*slot)});
    return slot.has_value();
  };
  int expert = layer * shape_.per_layer;
  for (const int rows : route(batch, layer)) {
    if (rows > 0 && !find(gpu_, expert, rows) && !find(host_, expert, rows)) in_file.push_back(expert);
    ++expert;
  }

  // All of this happens between the choice of a slot and the product that reads it.
  for (const int absent : in_file) {
    if (!host_.cache.is_moving(absent)) begin(host_, host_.cache.begin_move(absent));
  }
  begin(gpu_, gpu_.cache.begin_best_move());
  advance(host_);
  advance(gpu_);

  for (const Product& product : products) require(*product.content == product.expert, "a slot has the wrong expert");
  gpu_.cache.release();
  host_.cache.release();

  // The encoder's weights come from the file too.
  return (in_file.empty() && !batch.piece) || !dice_.one_in(shape_.failure_odds * shape_.layers);
}

void FakeExperts::begin(Memory& memory, const std::optional<ExpertCache::Move>& move) {
  if (!move) return;
  require(memory.contents.at(move->slot) == move->evicted, "a move takes a slot from somebody else");
  report_[Event::evicted_experts] += move->evicted ? 1 : 0;
  memory.contents[move->slot].reset();
  memory.transfers.push_back({*move, steps_});
}

void FakeExperts::advance(Memory& memory) {
  if (memory.transfers.empty() || dice_.one_in(3)) return;
  const auto transfer = memory.transfers.begin() + dice_.below(memory.transfers.size());
  if (dice_.one_in(5)) {
    ++report_[dice_.one_in(2) ? memory.failed : memory.cancelled];
    memory.cache.cancel(transfer->move);
  } else {
    report_[memory.late] += transfer->first_step < steps_ ? 1 : 0;
    memory.contents[transfer->move.slot] = transfer->move.expert;
    memory.cache.finish(transfer->move);
  }
  memory.transfers.erase(transfer);
}

bool FakeExperts::load_more() {
  Memory& memory = gpu_.loading() > 0 ? gpu_ : host_;
  if (memory.loading() == 0) return false;
  ++report_[Event::idle_loads];
  if (memory.cache.free_slots() > 0) begin(memory, memory.cache.begin_best_move());
  advance(memory);
  return usage().loading_bytes > 0;
}

WeightUsage FakeExperts::usage() const {
  return {.gpu_bytes = gpu_.contents.size() - gpu_.loading(),
          .host_bytes = host_.contents.size() - host_.loading(),
          .loading_bytes = gpu_.loading() + host_.loading()};
}

void FakeExperts::audit() const {
  for (const Memory* memory : {&gpu_, &host_}) {
    for (int slot = 0; slot < memory->cache.slots(); ++slot) {
      const std::optional<int> expert = memory->contents[slot];
      require(expert && memory->cache.slot_of(*expert) == slot, "an expert's slot is lost");
    }
  }
}

}  // namespace quire::testing
