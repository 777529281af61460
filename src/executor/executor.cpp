#include "executor/executor.h"

namespace quire {

Executor::Executor(std::unique_ptr<Backend> backend, LoadedModel model, const KvLayout& layout,
                   const Capacity& capacity, KvBound bound)
    : backend_(std::move(backend)),
      tables_(std::move(model.rotary_tables)),
      bound_(bound),
      vocabulary_(model.program.buffers[model.program.logits.value()].width),
      rotations_(tables_.size()),
      logits_(Mapping::anonymous(sizeof(float) * capacity.outputs * padded_width(vocabulary_))),
      patches_(model.vision.value_or(Vision()), model.table_side) {
  backend_->prepare(std::move(model.program), layout, capacity);
}

void Executor::fill_rotations(const Batch& batch) {
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const auto& [rope, at] = tables_[table];
    const std::span<const Place> places =
        at == RotaryTable::At::patches ? patches_.places() : std::span(batch.positions);
    const std::size_t width = rope.head_dim();
    rotations_[table].resize(places.size() * width);
    for (std::size_t row = 0; row < places.size(); ++row) {
      Place place = places[row];
      for (Position& position : place)
        position = at == RotaryTable::At::pinned ? bound_.pinned_position(position) : position;
      rope.fill(place, std::span(rotations_[table]).subspan(row * width, width));
    }
  }
}

void Executor::start(const Batch& batch) {
  patches_.fill(batch.piece);
  fill_rotations(batch);
  fence_ = backend_->submit(
      step_.emplace(Step{batch, rotations_, logits_.as<float>(), patches_.pixels(), patches_.blends()}));
}

}  // namespace quire
