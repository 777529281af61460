// What is particular to Vulkan: its shaders' arithmetic, the cutting of long work, and its bounds on memory.

#include <deque>
#include <set>

#include "backend/rig.h"
#include "backend/vulkan/context.h"
#include "backend/vulkan/memory.h"
#include "backend/vulkan/queues.h"
#include "backend/vulkan/shader_code.h"

namespace quire::testing {
namespace {

using namespace std::chrono_literals;

TEST(VulkanShaders, ForbidContractionEverywhereAndLeaveNoRoundingToF16ToTheDriver) {
  const std::set<std::uint32_t> arithmetic{129, 131, 133, 136, 142, 143, 144, 145, 146, 147, 148};  // OpFAdd to OpDot.
  constexpr std::uint32_t kOpExtInst = 12;
  constexpr std::uint32_t kOpDecorate = 71;
  constexpr std::uint32_t kOpFConvert = 115;
  constexpr std::uint32_t kNoContraction = 42;
  constexpr std::uint32_t kFma = 50;
  constexpr std::uint32_t kPackHalf = 58;
  int checked = 0;
  for (const auto& shader : vulkan::compiled_shaders()) {
    const vulkan::SpirV code = vulkan::shader_code(shader.first);
    std::set<std::uint32_t> marked;
    for (std::size_t at = 5; at < code.size(); at += code[at] >> 16) {
      const std::uint32_t opcode = code[at] & 0xFFFF;
      const std::uint32_t function = opcode == kOpExtInst ? code[at + 4] : 0;
      if (opcode == kOpDecorate && code[at + 2] == kNoContraction) marked.insert(code[at + 1]);
      EXPECT_TRUE(function != kPackHalf && opcode != kOpFConvert) << shader.first;
      if (!arithmetic.contains(opcode) && function != kFma) continue;
      EXPECT_TRUE(marked.contains(code[at + 2]))
          << shader.first << " has an opcode " << opcode << " that is not precise";
      ++checked;
    }
  }
  EXPECT_GT(checked, 100);
}

TEST(VulkanPace, RisesStepByStepFallsAtOnceAndLearnsNothingFromSmallSteps) {
  vulkan::Pace pace(1s, 1000);
  pace.learn(10, 100ms);
  EXPECT_DOUBLE_EQ(pace.budget(), 1000);
  pace.learn(1000, 1ms);
  EXPECT_DOUBLE_EQ(pace.budget(), 8000);
  pace.learn(1000, 2s);
  EXPECT_DOUBLE_EQ(pace.budget(), 500);
  pace.learn(1, 1h);
  EXPECT_DOUBLE_EQ(pace.budget(), 10);
}

TEST(VulkanQueues, StepsAvoidTheQueueThatDrawsAndCopiesGetTheirOwnWhereThereIsOne) {
  constexpr VkQueueFlags kCopies = VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT;
  constexpr VkQueueFlags kComputes = kCopies | VK_QUEUE_COMPUTE_BIT;
  constexpr VkQueueFlags kDraws = kComputes | VK_QUEUE_GRAPHICS_BIT;
  const auto chosen = [](const std::vector<VkQueueFamilyProperties>& all) { return vulkan::choose_queues(all); };
  EXPECT_EQ(chosen({{kDraws, 1}, {kComputes, 4}, {VK_QUEUE_SPARSE_BINDING_BIT, 1}}), (vulkan::Queues{1, 1, 1}));
  EXPECT_EQ(chosen({{kDraws, 1}, {kComputes, 1}}), (vulkan::Queues{1, 1, 0}));
  EXPECT_EQ(chosen({{kDraws, 16}, {kCopies, 2}, {kComputes, 8}}), (vulkan::Queues{2, 1, 0}));
  EXPECT_EQ(chosen({{kDraws, 1}}), (vulkan::Queues{0, 0, 0}));
  EXPECT_EQ(chosen({{kCopies, 1}}), std::nullopt);
}

class VulkanDeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  }
};

TEST_F(VulkanDeviceTest, StateThatWasStoredBeforeProductsWereIntegersHasAnotherIdentity) {
  const std::string numerics = Rig("vulkan").backend->numerics();
  EXPECT_TRUE(numerics.starts_with("vulkan ") && !numerics.starts_with("vulkan 1 ")) << numerics;
}

TEST_F(VulkanDeviceTest, IntegerProductsAreTheCpusButForTheLastBits) {
  // More blocks than a round of any kernel has, and a part of one. Rounding to 8 bits otherwise would be off by 1e-3.
  constexpr int kColumns = 1280;
  const Table in = random_table(18, kColumns, 1);
  const auto run_on = [&](const char* device) {
    std::deque<RandomMatrix> stored;
    MatrixSource source{.columns = kColumns};
    for (const WeightFormat format : {WeightFormat::q8_0, WeightFormat::q4_k, WeightFormat::q6_k}) {
      source.parts.push_back(stored.emplace_back(format, 35, kColumns).rows);
    }
    Rig rig(device, 1 << 20);
    const BufferId out = rig.buffer(3 * 35);
    rig.add(op::MatMul{rig.input(in), rig.backend->add_matrix(source), out});
    rig.prepare(out);
    return rig.run_exactly(static_cast<int>(in.size()));
  };
  const Table expected = run_on("cpu");
  const Table result = run_on("vulkan");
  int close = 0;
  for (std::size_t token = 0; token < in.size(); ++token) {
    // A driver's division may round one of a token's codes the other way.
    const double norm = std::sqrt(dot(expected[token], expected[token]) / static_cast<double>(expected[token].size()));
    close += std::ranges::equal(result[token], expected[token],
                                [&](float ours, float theirs) { return std::abs(ours - theirs) < 2e-5 * norm; });
  }
  EXPECT_GE(close, std::ssize(in) - 2);
}

TEST_F(VulkanDeviceTest, StoredValuesAreRoundedToF16AsOnTheCpu) {
  Floats values{0,        1e-30F,     0x1p-25F,   0x1.01p-25F,  0x1.8p-24F, 0x1.4p-23F, 0x1.ffcp-15F, 0x1.ffbp-15F,
                0x1p-14F, 0x1.002p0F, 0x1.006p0F, 0x1.00201p0F, 0x1.ffep0F, 65519,      65520,        1e30F};
  for (int at = 0; at < 16; ++at) values.push_back(-values[at]);
  const auto stored_on = [&](const char* device) {
    Rig rig(device);
    const ColumnSlice in = rig.whole(rig.input({values}));
    rig.add(op::StoreKv{0, in, in});
    rig.prepare(in.buffer, KvLayout::plan(std::array{LayerState{1, 32}}, 16, {}));
    std::vector<BlockBytes> blocks;
    blocks.reserve(rig.capacity.pool_blocks);
    for (std::size_t id = 0; id < rig.capacity.pool_blocks; ++id) {
      blocks.push_back({BlockId(static_cast<int>(id)), rig.layout.block_bytes});
    }
    std::string bytes(blocks.size() * rig.layout.block_bytes, '\0');
    rig.backend->write_blocks(blocks, bytes.data());
    rig.run({rig.batch_for(0, 1)});
    rig.backend->read_blocks(blocks, bytes.data());
    return bytes;
  };
  const std::string expected = stored_on("cpu");
  EXPECT_NE(expected.find_first_not_of('\0'), std::string::npos);
  EXPECT_TRUE(stored_on("vulkan") == expected);
}

/// A layer with each kind of kernel whose work grows, on a device of its own. It adds up the bounds on its memory.
class BusyModel : public Rig {
 public:
  explicit BusyModel(Duration submission_time) : Rig("cpu") {
    const auto report = [](std::string_view finding) { ADD_FAILURE() << finding; };
    context = open_vulkan({.submission_time = submission_time, .on_finding = if_validating(report)});
    backend = make_vulkan_backend(threads, context);

    const ColumnSlice in = whole(buffer(kWidth));
    const BufferId scores = buffer(3);
    const BufferId hidden = buffer(kWidth);
    const BufferId out = buffer(kWidth);
    add(op::Embed{weights(kMostTokens, kWidth), 1, in.buffer});
    add(op::MatMul{in.buffer, weights(3, kWidth), scores});
    add(op::StoreKv{0, in, in});
    add(op::Attend{0, in, {}, 0.2F, {}, hidden});
    add(op::Convolve{0, whole(hidden), floats(4 * kWidth), floats(kWidth), Activation::silu, out});
    add(op::HeadMatMul{whole(out), {weights(kWidth / 2, kWidth / 2), weights(kWidth / 2, kWidth / 2)}, hidden});
    op::Experts mixture{hidden, scores, {2}, kWidth, {}, {}, out, true};
    for (int expert = 0; expert < 3; ++expert) {
      mixture.experts.push_back({weights(kWidth, kWidth), weights(kWidth, kWidth), weights(kWidth, kWidth)});
    }
    add(mixture);
    prepare(out, KvLayout::plan(std::array{LayerState{2, kWidth / 2}}, 16, {},
                                std::array{op::Convolve::state_for(kWidth, 4)}));
    most_bytes += vulkan_step_bytes(program, layout, capacity) + capacity.pool_blocks * layout.block_bytes;
  }

  std::uint64_t submissions() const { return context->device.submitted(vulkan::Lane::steps); }

  std::shared_ptr<vulkan::Context> context;
  std::size_t most_bytes = 0;

 private:
  static constexpr int kWidth = 128;

  MatrixId weights(int rows, int columns) {
    const Floats values = random_floats(static_cast<std::size_t>(rows) * columns, ++seed_);
    const StoredRows stored{.data = reinterpret_cast<const std::byte*>(values.data()),
                            .row_stride = static_cast<std::size_t>(columns),
                            .count = rows};
    const MatrixSource source{{stored}, columns, WeightFormat::q8_0};
    most_bytes += vulkan_matrix_bytes(PackedMatrix::shaped_for(source), false);
    return backend->add_matrix(source);
  }

  VectorId floats(int count) {
    most_bytes += vulkan_vector_bytes(count);
    return backend->add_vector(random_floats(count, ++seed_));
  }

  unsigned seed_ = 0;
};

TEST_F(VulkanDeviceTest, CuttingAStepIntoManySubmissionsChangesNoBitAndCreatesNothing) {
  BusyModel whole(1h);
  BusyModel cut(1us);
  const std::uint64_t objects = cut.backend->device_usage()->created_objects;
  for (const auto& [first, count] : {std::pair{0, 70}, {70, 1}}) {
    expect_same_bits(cut.run({cut.batch_for(first, count)}), whole.run({whole.batch_for(first, count)}));
  }
  EXPECT_EQ(whole.submissions(), 2);
  EXPECT_GT(cut.submissions(), 64);
  EXPECT_EQ(cut.backend->device_usage()->created_objects, objects);
}

/// What a real GPU's driver may add to all allocations.
std::size_t rounding(const vulkan::Device& device) {
  return device.physical().kind == "software" ? 0 : device.usage().objects << 16;
}

TEST_F(VulkanDeviceTest, ABackendTakesALittleLessMemoryThanItsBoundsSay) {
  const BusyModel model(1h);
  const std::size_t taken = model.backend->device_usage()->bytes;
  EXPECT_LE(taken, model.most_bytes + rounding(model.context->device));
  EXPECT_GT(taken, model.most_bytes * 9 / 10);
}

TEST_F(VulkanDeviceTest, AnArenaKeepsItsBoundWithFewAllocations) {
  vulkan::Device device({});
  vulkan::Arena arena(device);
  std::size_t bound = vulkan::Arena::kLeastSpareBytes;
  for (int region = 0; region < 6000; ++region) {
    const std::size_t bytes = std::array{3000, 3000, 4500, 10, 700}[region % 5];
    arena.allocate(bytes);
    bound += vulkan::Arena::room_for(bytes);
    ASSERT_LE(device.usage().bytes, bound + rounding(device));
  }
  EXPECT_LT(device.usage().objects, 600);
}

}  // namespace
}  // namespace quire::testing
