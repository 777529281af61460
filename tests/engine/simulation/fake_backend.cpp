#include "engine/simulation/fake_backend.h"

namespace quire::testing {

void FakeBackend::prepare(Program /*program*/, KvLayout /*layout*/, const Capacity& capacity,
                          SuppressedTokens /*suppressed*/) {
  capacity_ = capacity;
  slots_.assign(capacity.sequences, {FakeSampler(world_.words)});
}

void FakeBackend::forward(const Step& step) {
  const Batch& batch = step.batch;
  require(sampled_ == submitted_ && std::cmp_less(submitted_ - retired_, steps_in_flight()), "a step comes too soon");
  require(batch.rows() <= capacity_.rows && std::ssize(batch.output_rows) <= capacity_.outputs,
          "a step overflows its buffers");
  require(!batch.piece || (batch.piece->count > 0 && batch.piece->count <= world_.info.vision->piece_tokens()),
          "a piece overflows its buffers");
  for (const BatchEntry& entry : batch.entries) {
    require(entry.slot.value() < capacity_.sequences && entry.tokens.end.value() <= capacity_.context,
            "an entry lies outside the tables");
  }
  Flight& next = flight(submitted_);
  next.work.batch = batch;
  next.frees_before = device_.frees();
  next.has_run = false;
  observer_.on_forward(next.work, is_busy() ? &flight(retired_).work : nullptr);
  ++submitted_;
}

/// All earlier steps have been sampled, so this need not wait its turn.
void FakeBackend::load_sampler(SequenceSlot slot, const SamplerState& state) {
  require(sampled_ == retired_ && is_busy(), "a sampler's state is loaded out of turn");
  slots_.at(slot.value()).sampler.load(state);
}

void FakeBackend::sample(const SampleBatch& batch) {
  require(sampled_ == retired_ && sampled_ + 1 == submitted_, "a step is sampled out of turn");
  ++sampled_;
  sample_batch_ = batch;
  masks_.assign(batch.masks.begin(), batch.masks.end());
}

std::optional<StepResult> FakeBackend::wait(Duration /*longest*/) {
  require(sampled_ > retired_, "a step is waited for before it is sampled");
  Flight& oldest = flight(retired_);
  if (dice_.one_in(5)) {
    if (dice_.one_in(2)) run_forward(oldest);
    return std::nullopt;
  }
  run_forward(oldest);
  ++retired_;
  if (oldest.has_failed) {
    observer_.on_failure(oldest.work);
    return StepResult{.failure = kFailure};
  }
  run_sampler(oldest);
  if (is_busy() && dice_.one_in(3)) run_forward(flight(retired_));
  observer_.on_result(oldest.work);
  const StepTiming timing = roll_timing(oldest.work.batch);
  now_ += timing.total;
  return StepResult{results_, timing};
}

bool FakeBackend::load_more() {
  require(!is_busy(), "weights are loaded under a step in flight");
  return experts_ != nullptr && experts_->load_more();
}

void FakeBackend::run_forward(Flight& flight) {
  if (std::exchange(flight.has_run, true)) return;
  Batch& batch = flight.work.batch;
  flight.has_failed = experts_ != nullptr && !experts_->run(batch);
  device_.start(batch, flight.has_failed ? kPoison : flight.work.piece_owner.hash, flight.frees_before);
  flight.outputs.resize(batch.rows());
  for (std::size_t index = 0; index < batch.entries.size(); ++index) {
    const BatchEntry& entry = batch.entries[index];
    TokenId& first = batch.tokens[entry.first_row];
    if (first == kLastSampled) first = slots_[entry.slot.value()].last_sampled;
    const Owner& owner = flight.work.owners[index];
    const bool is_rubbish = flight.has_failed || observer_.has_ended(owner.request);
    device_.run(batch, entry, is_rubbish ? kPoison : owner.hash, flight.outputs);
  }
}

void FakeBackend::run_sampler(const Flight& flight) {
  const std::vector<int>& output_rows = flight.work.batch.output_rows;
  const std::size_t words = mask_words(world_.info.vocabulary_size);
  results_.assign(output_rows.size(), {.token = -1});
  for (const SampleEntry& entry : sample_batch_.entries) {
    SlotState& slot = slots_.at(entry.slot.value());
    for (int index = entry.first_output; index < entry.first_output + entry.rows; ++index) {
      const SampleRow& row = sample_batch_.rows.at(index);
      const std::uint64_t output = flight.outputs[output_rows.at(index)];
      SampledRow& result = results_[index];
      result = {FakeSampler::is_finite(output), row.next, FakeSampler::logit_of(output), 0, 1};
      if (!result.is_finite) break;
      if (!row.draws) continue;
      const auto mask = row.mask ? std::span(masks_).subspan(*row.mask * words, words) : std::span<std::uint64_t>();
      slot.last_sampled = result.token = slot.sampler.draw(output, entry, row.bans_stops, mask);
      if (result.token != row.next) break;
    }
  }
}

StepTiming FakeBackend::roll_timing(const Batch& batch) {
  const auto microseconds = [&](int most) { return std::chrono::microseconds(dice_.below(most)); };
  const Duration encoder = batch.piece ? batch.piece->count * microseconds(20'000) : Duration();
  const Duration weights = std::chrono::milliseconds(world_.speculates ? 50 : 1);
  return {batch.rows() * microseconds(3000) + weights + encoder, microseconds(1000), encoder};
}

}  // namespace quire::testing
