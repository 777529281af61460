#include "executor/program_cuts.h"

#include <gmock/gmock.h>

#include "executor/counted_model.h"

namespace quire::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

/// For each part, with the model cut wherever it may be.
template <typename Kind>
std::vector<int> operations_by_part(const std::string& name) {
  const CountedModel model(tiny_model(name));
  std::vector<int> counts;
  for (const ProgramPart& part : split_program(model.program, model.cuts)) {
    counts.push_back(static_cast<int>(std::ranges::count_if(
        part.program.operations, [](const Operation& one) { return std::holds_alternative<Kind>(one); })));
  }
  return counts;
}

TEST(ProgramCuts, LieBeforeEachBranchButTheFirstAndBeforeTheHead) {
  EXPECT_THAT(operations_by_part<op::Attend>("llama"), ElementsAre(1, 0, 1, 0, 0));
  EXPECT_THAT(operations_by_part<op::GatedMatMul>("llama"), ElementsAre(0, 1, 0, 1, 0));
}

TEST(ProgramCuts, KeepTogetherTheLayersThatShareKeysOrAnIndexersChoice) {
  // Layers 2 and 3 read the keys of layers 0 and 1.
  EXPECT_EQ(operations_by_part<op::Attend>("gemma4").front(), 4);
  EXPECT_THAT(operations_by_part<op::AttendRows>("glm_moe_dsa_fp8"), ElementsAre(2, 0, 1, 0, 0));
}

TEST(ProgramCuts, LeaveAllThatTakesAnImagesFeaturesWithTheEncoder) {
  EXPECT_THAT(operations_by_part<op::TakeFeatures>("qwen3_vl"), ElementsAre(3, 0, 0, 0));
}

TEST(ProgramCuts, GiveAPartOnlyItsOwnWeightsAndBuffersAndATiedMatrixToBoth) {
  const CountedModel model(tiny_model("llama"));
  const std::vector<ProgramPart> parts = split_program(model.program, std::array{model.cuts.back()});
  const ProgramPart& head = parts.back();
  const MatrixId embedding = std::get<op::Embed>(model.program.operations.front()).table;
  EXPECT_THAT(head.matrices, ElementsAre(embedding));
  EXPECT_THAT(parts.front().matrices, Contains(embedding));
  EXPECT_THAT(head.vectors, SizeIs(1));
  EXPECT_THAT(head.program.buffers, SizeIs(2));
  EXPECT_THAT(parts.front().buffers, ::testing::Not(Contains(model.program.logits)));
  ASSERT_THAT(head.received, SizeIs(1));
  EXPECT_EQ(head.program.buffers[head.received.front().value()].rows, Buffer::Rows::outputs);
  EXPECT_THAT(head.passed_on, IsEmpty());
}

TEST(ProgramCuts, PassTheLayersOwnInputsFromTheFirstPartToEachThatReadsThem) {
  const CountedModel model(tiny_model("gemma4"));
  const std::vector<ProgramPart> parts = split_program(model.program, model.cuts);
  EXPECT_THAT(parts.front().passed_on, SizeIs(2));
  EXPECT_THAT(parts[parts.size() - 2].received, SizeIs(2));
}

TEST(ProgramCuts, PutEachLayersPagesOnItsOwnDeviceAlone) {
  const CountedModel model(tiny_model("llama"));
  const KvLayout layout = split_layout(model.program, model.settings.layout, model.cuts);
  std::vector<std::size_t> blocks(layout.devices);
  for (int device = 0; device < layout.devices; ++device) blocks[device] = layout.blocks_on(device, 100);
  EXPECT_THAT(blocks, ElementsAre(50, 0, 50, 0, 0));
}

}  // namespace
}  // namespace quire::testing
