#include "executor/executor.h"

#include <algorithm>

namespace quire {

Executor::Executor(std::unique_ptr<Backend> backend, LoadedModel model, Setup setup, ThreadPool& threads)
    : backend_(std::move(backend)),
      threads_(threads),
      inputs_(model, setup.bound),
      mask_words_(mask_words(model.program.buffers[model.program.logits.value()].width)),
      masks_(Mapping::anonymous(sizeof(std::uint64_t) * mask_words_ * setup.capacity.outputs)),
      loaded_(setup.capacity.sequences) {
  if (model.program.mtp) hidden_.emplace(model.program, setup.capacity);
  backend_->prepare(std::move(model.program), setup.layout.joined(), setup.capacity, std::move(setup.suppressed));
}

void Executor::forward(const Batch& batch, std::span<const int> long_rows, bool feeds_draft) {
  Step step = inputs_.fill(batch, long_rows);
  if (hidden_ && feeds_draft) step.passed_on = hidden_->from_model(batch);
  backend_->forward(step);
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
    const auto first = std::ranges::lower_bound(batch.output_rows, entry.first_row);
    const auto last = std::ranges::lower_bound(batch.output_rows, entry.first_row + entry.tokens.size());
    ReplySampler* sampler = samplers[index];
    if (sampler == nullptr || first == last) continue;

    const int first_output = static_cast<int>(first - batch.output_rows.begin());
    const int rows = static_cast<int>(last - first);
    const int own_masks = sampler->has_grammar() ? rows : 0;
    tasks_.push_back({sampler,
                      {.first = entry.tokens.begin + (*first - entry.first_row),
                       .inputs = std::span(batch.tokens).subspan(*first, rows),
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
