#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "engine/simulation/fake_experts.h"
#include "engine/simulation/fake_sampling.h"
#include "engine/simulation/world.h"

namespace quire::testing {

/// A backend over the fake device, with its own clock. It does all that it is given in order, but late: `wait` often
/// gives nothing, and a step may not have started by the time that the next has been planned.
class FakeBackend final : public Backend, public Clock {
 public:
  static constexpr std::string_view kFailure = "the fake file cannot be read";

  /// Whose rows an entry has.
  struct Owner {
    SequenceId request = 0;
    std::uint64_t hash = 0;  ///< Equal for requests that may share state.
  };

  /// A step that has been submitted.
  struct Work {
    Batch batch;
    std::vector<Owner> owners;  ///< [entries]
    Owner piece_owner;
  };

  /// What the simulation knows, and a backend does not.
  class Observer {
   public:
    virtual ~Observer() = default;

    /// Fills in the owners. `before` is the step in flight, or null.
    virtual void on_forward(Work& work, const Work* before) = 0;

    /// Rows that run after their request has ended leave rubbish, so that a reply shows it if they are committed.
    virtual bool has_ended(SequenceId request) const = 0;

    /// Just before the step is committed.
    virtual void on_result(const Work& work) = 0;

    /// In its place, for a step that has failed.
    virtual void on_failure(const Work& work) = 0;
  };

  /// `experts` is null for a model without any.
  FakeBackend(const World& world, Dice& dice, FakeDevice& device, FakeExperts* experts, Observer& observer)
      : world_(world), dice_(dice), device_(device), experts_(experts), observer_(observer) {}

  bool is_busy() const { return submitted_ > retired_; }

  int steps_in_flight() const override { return world_.settings.limits.steps_in_flight; }
  void prepare(Program program, KvLayout layout, const Capacity& capacity, SuppressedTokens suppressed) override;
  void forward(const Step& step) override;
  void load_sampler(SequenceSlot slot, const SamplerState& state) override;
  void sample(const SampleBatch& batch) override;
  std::optional<StepResult> wait(Duration longest) override;
  bool load_more() override;
  WeightUsage weight_usage() const override { return experts_ != nullptr ? experts_->usage() : WeightUsage(); }

  Duration elapsed() const override { return now_ += std::chrono::microseconds(100); }
  std::chrono::system_clock::time_point calendar() const override { return {}; }

  // The engine's loop needs none of these.
  MatrixId add_matrix(const MatrixSource& /*source*/) override { return {}; }
  VectorId add_vector(const std::vector<float>& /*values*/) override { return {}; }
  std::size_t weight_bytes() const override { return 0; }
  std::string describe() const override { return "fake"; }
  std::string numerics() const override { return "fake"; }
  std::vector<float> read_logits() override { return {}; }
  bool read_blocks(std::span<const BlockBytes> /*blocks*/, char* /*to*/) override { return false; }
  bool write_blocks(std::span<const BlockBytes> /*blocks*/, const char* /*from*/) override { return false; }

 private:
  struct Flight {
    Work work;
    std::uint64_t frees_before = 0;
    bool has_run = false;
    bool has_failed = false;             ///< Then it has written rubbish wherever it was to write.
    std::vector<std::uint64_t> outputs;  ///< [rows]
  };

  struct SlotState {
    FakeSampler sampler;
    TokenId last_sampled = 0;
  };

  Flight& flight(std::uint64_t step) { return flights_[step % flights_.size()]; }
  void run_forward(Flight& flight);
  void run_sampler(const Flight& flight);
  StepTiming roll_timing(const Batch& batch);

  const World& world_;
  Dice& dice_;
  FakeDevice& device_;
  FakeExperts* experts_;
  Observer& observer_;
  Capacity capacity_;
  std::vector<SlotState> slots_;
  mutable Duration now_{};

  std::array<Flight, 2> flights_;
  std::uint64_t submitted_ = 0;
  std::uint64_t sampled_ = 0;
  std::uint64_t retired_ = 0;

  // Of the oldest step.
  SampleBatch sample_batch_;
  std::vector<std::uint64_t> masks_;
  std::vector<SampledRow> results_;
};

}  // namespace quire::testing
