#include "executor/executor.h"

#include <algorithm>

namespace quire {

namespace {

/// The places among a batch's output rows of an entry's first, and of the one after its last.
std::pair<int, int> outputs_of(const Batch& batch, const BatchEntry& entry) {
  const auto place_of = [&](int row) {
    return static_cast<int>(std::ranges::lower_bound(batch.output_rows, row) - batch.output_rows.begin());
  };
  return {place_of(entry.first_row), place_of(entry.first_row + entry.tokens.size())};
}

}  // namespace

Executor::Executor(std::unique_ptr<Backend> backend, LoadedModel model, Setup setup, ThreadPool& threads)
    : backend_(std::move(backend)),
      threads_(threads),
      inputs_(model, setup.bound),
      output_stride_(padded_width(model.program.buffers[model.program.logits.value()].width)),
      pooled_rows_{model.program.logits},
      mask_words_(mask_words(model.program.buffers[model.program.logits.value()].width)),
      masks_(Mapping::anonymous(sizeof(std::uint64_t) * mask_words_ * setup.capacity.outputs)),
      loaded_(setup.capacity.sequences) {
  if (model.program.mtp) hidden_.emplace(model.program, setup.capacity);
  if (model.head) last_states_ = Mapping::anonymous(sizeof(float) * output_stride_ * setup.capacity.outputs);
  const ThreadPool::Turn turn(threads);
  backend_->prepare(std::move(model.program), setup.layout.joined(), setup.capacity, std::move(setup.suppressed));
}

void Executor::forward(const Batch& batch, std::span<const int> long_rows, bool feeds_draft) {
  Step step = inputs_.fill(batch, long_rows);
  if (hidden_ && feeds_draft) step.passed_on = hidden_->from_model(batch);
  if (last_states_.size() > 0 && !batch.output_rows.empty()) {
    pooled_rows_.floats = {last_states_.as<float>(), batch.output_rows.size() * output_stride_};
    step.passed_on = {&pooled_rows_, 1};
  }
  backend_->forward(step);
}

std::span<const float> Executor::last_states(const Batch& batch, const BatchEntry& entry) const {
  const auto [first, end] = outputs_of(batch, entry);
  return {last_states_.as<float>() + first * output_stride_, (end - first) * output_stride_};
}

StepResult Executor::draft(const Batch& batch, std::span<const int> long_rows, const SampleBatch& samples) {
  Step step = inputs_.fill(batch, long_rows);
  if (hidden_) {
    step.received = hidden_->to_draft(batch);
    step.passed_on = hidden_->from_draft(batch);
  }
  backend_->forward(step);
  const StepResult result = backend_->finish(samples);
  if (hidden_) hidden_->keep(batch);
  return result;
}

void Executor::sample(const Batch& batch, std::span<ReplySampler* const> samplers) {
  sample_batch_.entries.clear();
  sample_batch_.rows.resize(batch.output_rows.size());
  tasks_.clear();
  auto* const masks = masks_.as<std::uint64_t>();
  int mask_count = 0;
  for (std::size_t index = 0; index < batch.entries.size(); ++index) {
    const BatchEntry& entry = batch.entries[index];
    const auto [first_output, end] = outputs_of(batch, entry);
    ReplySampler* sampler = samplers[index];
    if (sampler == nullptr || first_output == end) continue;

    const int first_row = batch.output_rows[first_output];
    const int rows = end - first_output;
    const int own_masks = sampler->has_grammar() ? rows : 0;
    tasks_.push_back({sampler,
                      {.first = entry.tokens.begin + (first_row - entry.first_row),
                       .inputs = std::span(batch.tokens).subspan(first_row, rows),
                       .rows = std::span(sample_batch_.rows).subspan(first_output, rows),
                       .masks = {masks + mask_count * mask_words_, own_masks * mask_words_},
                       .first_mask = mask_count}});
    mask_count += own_masks;
    if (sample_batch_.entries.emplace_back(sampler->entry(entry.slot, first_output)).has_state) {
      load_state(entry.slot, *sampler);
    }
  }
  // Without masks, all of this is too little work to wake a thread for.
  const int tasks = static_cast<int>(tasks_.size());
  threads_.for_each(tasks, mask_count > 0 ? 1 : std::max(tasks, 1), [&](int task) {
    SampleEntry& entry = sample_batch_.entries[task];
    entry.rows = tasks_[task].sampler->describe(entry.first_output, tasks_[task].rows);
  });
  sample_batch_.masks = {masks, mask_count * mask_words_};
  backend_->sample(sample_batch_);
}

/// A preempted sequence may come back to a slot that still has its state, or to one that has an older state of its own.
void Executor::load_state(SequenceSlot slot, ReplySampler& sampler) {
  if (sampler.loaded_slot == slot && loaded_[slot.value()] == &sampler) return;
  backend_->load_sampler(slot, sampler.state());
  sampler.loaded_slot = slot;
  loaded_[slot.value()] = &sampler;
}

}  // namespace quire
