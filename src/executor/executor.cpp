#include "executor/executor.h"

namespace quire {

Runner::Runner(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings)
    : backend_(std::move(backend)),
      tables_(std::move(model.rotary_tables)),
      bound_(settings.load.bound),
      vocabulary_(model.program.buffers[model.program.logits.value()].width),
      rotations_(tables_.size()),
      logits_(Mapping::anonymous(sizeof(float) * settings.limits.outputs * padded_width(vocabulary_))),
      patches_(model.vision.value_or(Vision()), model.table_side) {
  const int view_tokens = model.vision ? std::min(model.vision->most_view_tokens(), settings.max_context) : 0;
  backend_->prepare(
      std::move(model.program), settings.layout,
      {settings.pool_blocks, settings.limits.rows(), settings.limits.outputs, settings.max_context, view_tokens});
}

void Runner::fill_rotations(const Batch& batch) {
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

void Runner::start(const Batch& batch) {
  patches_.fill(batch.piece);
  fill_rotations(batch);
  fence_ = backend_->submit(
      step_.emplace(Step{batch, rotations_, logits_.as<float>(), patches_.pixels(), patches_.blends()}));
}

}  // namespace quire
