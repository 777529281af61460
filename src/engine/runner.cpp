#include "engine/runner.h"

namespace quire {

Runner::Runner(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings)
    : backend_(std::move(backend)),
      tables_(std::move(model.rotary_tables)),
      bound_(settings.load.bound),
      vocabulary_(model.program.buffers[model.program.logits.value()].width),
      rotations_(tables_.size()),
      logits_(Mapping::anonymous(sizeof(float) * settings.limits.outputs * padded_width(vocabulary_))) {
  backend_->prepare(std::move(model.program), settings.layout, {settings.pool_blocks, settings.limits.rows()});
}

StepTiming Runner::run(const Batch& batch) {
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const auto& [rope, pinned] = tables_[table];
    const std::size_t width = rope.head_dim();
    rotations_[table].resize(batch.rows() * width);
    for (int row = 0; row < batch.rows(); ++row) {
      const Position position = pinned ? bound_.pinned_position(batch.positions[row][0]) : batch.positions[row][0];
      rope.fill(position, std::span(rotations_[table]).subspan(row * width, width));
    }
  }
  const Step step{batch, rotations_, logits_.as<float>()};
  return backend_->wait(backend_->submit(step));
}

}  // namespace quire
