// The CUDA backend's own work: graphs, and copies of blocks.

#include <thread>

#include "backend/cuda/graph_cache.h"
#include "backend/cuda/staging.h"
#include "backend/rig.h"

namespace quire::testing {
namespace {

/// Rows that all need logits, as a decode step's do.
Batch decoding(Rig& rig, int first, int count) {
  Batch batch = rig.batch_for(first, count);
  for (int row = 0; row < count; ++row) batch.output_rows.push_back(row);
  return batch;
}

std::string random_bytes(std::size_t count, unsigned seed) {
  std::string bytes(count, 0);
  std::minstd_rand random(seed + 1);
  for (std::size_t at = 0; at < count; at += 61) bytes[at] = static_cast<char>(random());
  return bytes;
}

TEST(CudaBackend, AReplayedStepReadsItsOwnInputsAndCreatesNothing) {
  expect_cpu_bits([](Rig& rig) {
    rig.prepare(rig.input(random_table(200, 70, 1)));
    const auto created = [&] { return rig.backend->device_usage().value_or(DeviceUsage()).created_objects; };
    const std::uint64_t prepared = created();
    Table all;
    for (int first = 0; first < 200; first += 5) {
      std::ranges::move(rig.run({decoding(rig, first, 2)}), std::back_inserter(all));
      std::ranges::move(rig.run({decoding(rig, first + 2, 3)}), std::back_inserter(all));
    }
    EXPECT_EQ(created() - prepared, rig.backend->device_usage() ? 2 : 0) << "one graph for each shape";
    return all;
  });
}

TEST(CudaBackend, KeepsOnlySoManyGraphs) {
  constexpr int kShapes = cuda::GraphCache::kMostShapes + 20;
  const Table table = random_table(kShapes, 8, 1);
  Rig rig("cuda");
  rig.prepare(rig.input(table), Rig::one_small_head(), {kShapes, kShapes, kShapes, 32, 0, kShapes});
  const std::size_t prepared = rig.backend->device_usage()->objects;
  for (int streams = 1; streams <= kShapes; ++streams) {
    for (const int index : {0, 1}) {
      Batch batch;
      for (int slot = 0; slot < streams; ++slot) {
        rig.editor->add_entry(batch, SequenceSlot(slot), index, 1);
        batch.output_rows.push_back(slot);
      }
      ASSERT_EQ(rig.run({batch}), Table(streams, table[index]));
    }
  }
  EXPECT_EQ(rig.backend->device_usage()->objects - prepared, cuda::GraphCache::kMostShapes);
}

TEST(CudaBackend, AStepInFlightKeepsItsInputsWhileTheNextIsSent) {
  Rig rig("cuda");
  rig.prepare(rig.input(random_table(8, 8, 1)));
  const std::size_t bytes = rig.layout.block_bytes;
  const std::string written = random_bytes(bytes, 1);
  ASSERT_TRUE(rig.backend->write_blocks(std::array{BlockBytes{BlockId(0), bytes}}, written.data()));

  // Each step copies on what the one before it copied.
  constexpr int kSteps = 12;
  for (int step = 0; step < kSteps; ++step) {
    const Batch batch{.copies = {{BlockId(step), BlockId(step + 1)}}};
    rig.backend->forward({batch});
    if (step > 0) rig.wait();
    rig.backend->sample({});
  }
  rig.wait();
  std::string read(bytes, 0);
  ASSERT_TRUE(rig.backend->read_blocks(std::array{BlockBytes{BlockId(kSteps), bytes}}, read.data()));
  EXPECT_TRUE(read == written);
}

TEST(CudaBackend, ThreadsCopyMoreThanTheStagingHoldsBesideSteps) {
  const Table table = random_table(64, 8, 1);
  Rig rig("cuda");
  const KvLayout layout = KvLayout::plan(std::array{LayerState{7, 256}}, 16, {});
  const int each = static_cast<int>(5 * cuda::Staging::kBufferBytes / 2 / layout.block_bytes);
  rig.prepare(rig.input(table), layout, {std::size_t{2} * each + 2, 64, 64, 64});

  const auto round_trip = [&](int thread) {
    // Some neighbours, some not, and some blocks in part. They are read back in two calls.
    std::vector<BlockBytes> blocks;
    std::vector<std::size_t> starts{0};
    for (int at = 0; at < each; ++at) {
      blocks.push_back(
          {BlockId(thread * each + (at < 20 ? at ^ 1 : at)), layout.block_bytes - (at % 9 == 0 ? 100 : 0)});
      starts.push_back(starts.back() + blocks.back().bytes);
    }
    const std::string written = random_bytes(starts.back(), thread);
    std::string read(written.size(), 0);
    EXPECT_TRUE(rig.backend->write_blocks(blocks, written.data()));
    EXPECT_TRUE(rig.backend->read_blocks(std::span(blocks).first(25), read.data()));
    EXPECT_TRUE(rig.backend->read_blocks(std::span(blocks).subspan(25), read.data() + starts[25]));
    EXPECT_TRUE(read == written);
  };
  const std::array threads{std::jthread(round_trip, 0), std::jthread(round_trip, 1)};
  for (int index = 0; index < 64; ++index) EXPECT_EQ(rig.run({decoding(rig, index, 1)}), Table{table[index]});
}

TEST(CudaBackend, PortableNumericsAreTheCpusAndNativeOnesAreNot) {
  EXPECT_EQ(Rig("cuda").backend->numerics(), Rig("cpu").backend->numerics());
  EXPECT_NE(Rig("cuda_native").backend->numerics(), Rig("cpu").backend->numerics());
}

}  // namespace
}  // namespace quire::testing
