// What the split backend asks of its devices, and makes of their answers.

#include "executor/split_backend.h"

#include <gmock/gmock.h>

#include "executor/counted_model.h"

namespace quire::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

/// Computes nothing, and notes what it is given.
class NotingDevice final : public Backend {
 public:
  std::string describe() const override { return "noting"; }
  std::string numerics() const override { return bits; }
  WeightUsage weight_usage() const override { return {.host_bytes = 5}; }
  std::optional<DeviceUsage> device_usage() const override { return usage; }
  bool load_more() override {
    if (loads_left == 0) return false;
    --loads_left;
    return true;
  }
  MatrixId add_matrix(const MatrixSource& /*source*/) override { return {}; }
  VectorId add_vector(const std::vector<float>& /*values*/) override { return {}; }
  std::size_t weight_bytes() const override { return 5; }
  int steps_in_flight() const override { return 2; }
  void prepare(Program, KvLayout, const Capacity& most, SuppressedTokens) override { capacity = most; }
  void forward(const Step& step) override { batch = step.batch; }
  void load_sampler(SequenceSlot /*slot*/, const SamplerState& /*state*/) override {}
  void sample(const SampleBatch& rows) override { sampled = rows.entries.size(); }
  std::optional<StepResult> wait(Duration /*longest*/) override { return StepResult{{}, {Duration(3)}, failure}; }
  std::vector<float> read_logits() override { return {}; }
  bool read_blocks(std::span<const BlockBytes> /*blocks*/, char* /*to*/) override { return !is_lost; }
  bool write_blocks(std::span<const BlockBytes> /*blocks*/, const char* /*from*/) override { return !is_lost; }

  std::string bits = "a";
  std::optional<DeviceUsage> usage;
  int loads_left = 0;
  std::string_view failure;
  bool is_lost = false;

  Capacity capacity;
  Batch batch;
  std::size_t sampled = 0;
};

/// A model of two layers, with one on each device.
class SplitInTwo : public ::testing::Test {
 protected:
  SplitInTwo() {
    const std::vector cuts{model_.cuts[1]};
    std::vector<std::unique_ptr<Backend>> devices;
    for (NotingDevice** own : {&first_, &second_}) {
      auto device = std::make_unique<NotingDevice>();
      *own = device.get();
      devices.push_back(std::move(device));
    }
    split_ = make_split_backend(std::move(devices), model_.program, cuts);
    const KvLayout layout = split_layout(model_.program, model_.settings.layout, cuts);
    const Capacity capacity{.pool_blocks = 40, .rows = 4, .outputs = 1, .context = 32};
    split_->prepare(model_.program, layout, capacity, {});
    list_ = capacity.page_tables(layout).first_list;
  }

  /// One token, on a page of blocks 6 and 9 that is a copy of 0 and 1.
  StepResult run_step() {
    const Batch batch{.entries = {{{TokenIndex(1), TokenIndex(2)}}},
                      .tokens = {5},
                      .output_rows = {0},
                      .edits = {{list_, 6}, {list_ + 1, 9}, {0, list_}},
                      .copies = {{BlockId(0), BlockId(6)}, {BlockId(1), BlockId(9)}}};
    split_->forward({batch});
    split_->sample({.entries = {{.rows = 1}}, .rows = {{}}});
    return split_->wait({}).value();
  }

  void expect_own_edits_and_copies() const {
    EXPECT_THAT(first_->batch.edits, ElementsAre(FieldsAre(list_, 3), FieldsAre(0, list_)));
    EXPECT_THAT(second_->batch.edits, ElementsAre(FieldsAre(list_ + 1, 4), FieldsAre(0, list_)));
    EXPECT_THAT(first_->batch.copies, ElementsAre(FieldsAre(BlockId(0), BlockId(3))));
    EXPECT_THAT(second_->batch.copies, ElementsAre(FieldsAre(BlockId(0), BlockId(4))));
  }

  const CountedModel model_{tiny_model("llama")};
  NotingDevice* first_ = nullptr;
  NotingDevice* second_ = nullptr;
  std::unique_ptr<Backend> split_;
  int list_ = 0;
};

TEST_F(SplitInTwo, EachDeviceHasHalfThePoolAndHearsOnlyOfItsOwnBlocks) {
  EXPECT_EQ(first_->capacity.own_blocks(), 20);
  EXPECT_EQ(second_->capacity.own_blocks(), 20);
  EXPECT_EQ(run_step().timing.total, Duration(6));
  expect_own_edits_and_copies();
  EXPECT_EQ(first_->sampled, 0);
  EXPECT_EQ(second_->sampled, 1);
}

TEST_F(SplitInTwo, AFailedPartFailsOneStepWhoseEditsAndCopiesAreStillMade) {
  first_->failure = "the file was cut";
  EXPECT_EQ(run_step().failure, "the file was cut");
  expect_own_edits_and_copies();
  EXPECT_EQ(second_->batch.rows(), 0);
  EXPECT_EQ(second_->sampled, 0);

  first_->failure = "";
  EXPECT_EQ(run_step().failure, "");
  EXPECT_EQ(second_->batch.rows(), 1);
  second_->failure = "so was this one";
  EXPECT_EQ(run_step().failure, "so was this one");
}

TEST_F(SplitInTwo, TheCutEntersTheNumericsOnlyIfTheDevicesDiffer) {
  EXPECT_EQ(split_->numerics(), "a");
  second_->bits = "b";
  EXPECT_EQ(split_->numerics(), fmt::format("a | b cut at {}", model_.cuts[1]));
}

TEST_F(SplitInTwo, UsageIsSummedAndEachDeviceLoadsItsWeights) {
  EXPECT_FALSE(split_->device_usage());
  first_->usage = second_->usage = DeviceUsage{.bytes = 7};
  EXPECT_EQ(split_->device_usage().value().bytes, 14);
  EXPECT_EQ(split_->weight_usage().host_bytes, 10);

  first_->loads_left = second_->loads_left = 2;
  while (split_->load_more()) continue;
  EXPECT_EQ(first_->loads_left + second_->loads_left, 0);
}

TEST_F(SplitInTwo, APageIsNotCopiedIfOneOfItsDevicesIsLost) {
  const std::array page{BlockBytes{BlockId(0), 1}, BlockBytes{BlockId(1), 1}};
  std::array<char, 2> bytes{};
  EXPECT_TRUE(split_->read_blocks(page, bytes.data()));
  second_->is_lost = true;
  EXPECT_FALSE(split_->read_blocks(page, bytes.data()));
  EXPECT_FALSE(split_->write_blocks(page, bytes.data()));
}

}  // namespace
}  // namespace quire::testing
