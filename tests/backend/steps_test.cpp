// What stays on the device from step to step, and what a step sends and reads back.

#include <gmock/gmock.h>

#include "backend/sampling_rig.h"
#include "spec/constraint.h"

namespace quire::testing {
namespace {

class Steps : public Operations {};

/// A small layer of each kind that keeps something for a sequence. Their outputs add up to the logits.
class MixedModel : public Rig {
 public:
  static constexpr int kWidth = 16;
  static constexpr int kVocabulary = 700;

  struct Layers {
    std::vector<int> windows;  ///< A layer with heads for each.
    bool has_latent = false;   ///< With an indexer.
    bool has_recurrent = false;
    KvBound bound;
  };

  MixedModel(const std::string& device, const Layers& layers, const Capacity& most)
      : Rig(device, std::max<std::size_t>(64 << 10, most.pool_blocks << 8)) {
    const ColumnSlice in = whole(input(random_table(kVocabulary, kWidth, 1)));
    const BufferId sum = input(random_table(kVocabulary, kWidth, 2));
    const BufferId out = buffer(kWidth);
    std::vector<LayerState> paged;
    std::vector<RecurrentState> recurrent;
    for (const int window : layers.windows) {
      const int layer = static_cast<int>(paged.size());
      paged.push_back({1, kWidth, window});
      add(op::StoreKv{layer, in, in});
      add(op::Attend{layer, in, whole(sum), 0.5F, {}, out});
      add(op::Add{out, sum});
    }
    if (layers.has_latent) {
      const int layer = static_cast<int>(paged.size());
      const ColumnSlice rotary{in.buffer, 0, 8};
      const BufferId chosen = buffer(40);
      paged.insert(paged.end(), {{0, kWidth, kUnlimited, 8}, {0, 0, kUnlimited, 8}});
      add(op::StoreRow{layer, in, rotary});
      add(op::StoreRow{layer + 1, {in.buffer}, rotary});
      add(op::ChooseRows{layer + 1, {{in.buffer}, rotary, rotary}, {in.buffer, 8, 1}, chosen});
      add(op::AttendRows{layer, {in, rotary, rotary}, chosen, 0.5F, out});
      add(op::Add{out, sum});
    }
    if (layers.has_recurrent) {
      recurrent.push_back(op::Convolve::state_for(kWidth, 4));
      add(op::Convolve{0, in, backend->add_vector(random_floats(std::size_t{4} * kWidth, 3)),
                       backend->add_vector(Floats(kWidth)), Activation::silu, out});
      add(op::Add{out, sum});
    }
    add(op::Rotate{whole(sum), kWidth, kWidth, 0, whole(sum)});
    const BufferId selected = buffer(kWidth, Buffer::Rows::outputs);
    const BufferId result = buffer(kVocabulary, Buffer::Rows::outputs);
    add(op::SelectOutputs{sum, selected});
    add(op::MatMul{selected, matrix(random_table(kVocabulary, kWidth, 4)), result});
    prepare(result, KvLayout::plan(paged, 16, layers.bound, recurrent), most);
  }

  /// Every row gets logits.
  void forward(Batch batch) const {
    for (TokenId& token : batch.tokens) token %= kVocabulary;
    batch.output_rows.resize(batch.rows());
    std::iota(batch.output_rows.begin(), batch.output_rows.end(), 0);
    const std::array rotations{Floats(static_cast<std::size_t>(batch.rows()) * kWidth, 0.7F)};
    backend->forward({batch, rotations});
  }

  Table logits_of(const Batch& batch) const {
    forward(batch);
    backend->sample({});
    wait();
    return logits();
  }

  DeviceUsage usage() const { return backend->device_usage().value_or(DeviceUsage()); }
};

TEST_P(Steps, SequencesInOneBatchGetTheirOwnBitsWhileTheirTablesWrapAround) {
  constexpr int kLength = 420;
  for (const KvBound bound : {KvBound{}, KvBound{150, 35}}) {
    const MixedModel::Layers layers{{kUnlimited, 45}, true, true, bound};
    MixedModel roomy(GetParam(), layers, {100, kLength, kLength, kLength});
    const Table alone = roomy.logits_of(roomy.batch_for(0, kLength));

    MixedModel tight(GetParam(), layers, {300, 32, 32, kLength, 0, 5});
    ASSERT_LT(tight.editor->tables().tables[1].ring * kPageTokens, kLength / 2);
    for (int step = 0; step < kLength / 21; ++step) {
      Batch batch;
      for (const auto& [slot, chunk] : {std::pair{4, 1}, {0, 21}, {2, 10}}) {
        tight.editor->add_entry(batch, SequenceSlot(slot), step * chunk, chunk);
      }
      const Table together = tight.logits_of(batch);
      for (int row = 0; row < batch.rows(); ++row) ASSERT_EQ(together[row], alone[batch.tokens[row]]) << row;
    }
  }
}

TEST_P(Steps, TheNextStepStartsFromATokenThatTheHostHasNotSeenAndEditsOnlyItsOwnTables) {
  const auto reply = [](bool overlaps) {
    MixedModel model(GetParam(), {{kUnlimited}}, {40, 64, 64, 64, 0, 2});
    Batch batch;
    model.editor->add_entry(batch, SequenceSlot(1), 0, 40);
    model.forward(batch);
    BlockId first_block(batch.edits.front().value);
    std::vector<TokenId> tokens;
    for (int index = 40; index < 50; ++index) {
      const int last = batch.rows() - 1;
      SampleBatch sampling{{{SequenceSlot(1), last, 1}}, std::vector<SampleRow>(batch.rows())};
      sampling.rows[last].uniform = index % 10 / 10.0;
      model.backend->sample(sampling);
      if (!overlaps) tokens.push_back(model.wait().rows[last].token);

      // Each step moves the first page to a new block, which the step before it would find unwritten.
      batch.clear();
      model.editor->add_entry(batch, SequenceSlot(1), index, 1);
      batch.tokens = {overlaps ? kLastSampled : tokens.back()};
      const BlockList list = model.editor->add_list(batch, 1);
      const BlockId block(batch.edits.back().value);
      batch.edits.push_back({model.editor->tables().word_of(SequenceSlot(1), 0, 0), list.value()});
      batch.copies = {{std::exchange(first_block, block), block}};
      model.forward(batch);
      if (overlaps) tokens.push_back(model.wait().rows[last].token);
    }
    model.backend->sample({});
    model.wait();
    return std::pair(tokens, model.logits());
  };
  EXPECT_EQ(reply(true), reply(false));
}

TEST_P(Steps, TimingsOfStepsInFlightDoNotOverlap) {
  MixedModel model(GetParam(), {{kUnlimited}}, {40, 400, 400, 400});
  model.logits_of(model.batch_for(0, 400));
  const Duration start = system_clock().elapsed();
  model.forward(model.batch_for(0, 400));
  model.backend->sample({});
  model.forward(model.batch_for(0, 400));
  const StepTiming first = model.wait().timing;
  model.backend->sample({});
  const StepTiming second = model.wait().timing;
  EXPECT_LE(first.total + second.total, system_clock().elapsed() - start);
  EXPECT_GT(second.attention, Duration());
  EXPECT_GT(second.total, second.attention);
}

INSTANTIATE_TEST_SUITE_P(Backends, Steps, testing::kBackends, [](const auto& test) { return test.param; });

class GpuSteps : public Operations {};

/// The bytes that one step of 64 streams with bias and penalties sends beside its rotary rows, and reads back. Their
/// lengths differ by one each, so that two start a page, as on average.
std::pair<std::uint64_t, std::uint64_t> decode_traffic(const std::string& device, const MixedModel::Layers& layers,
                                                       int length) {
  constexpr int kStreams = 64;
  MixedModel model(device, layers, {4500, kStreams, kStreams, 32'768, 0, kStreams});
  const std::vector<TokenId> prompt(length, 5);
  const std::array bias{TokenBias{1, 2}};
  Batch history;
  Batch batch;
  SampleBatch sampling{.rows = std::vector<SampleRow>(kStreams)};
  for (int stream = 0; stream < kStreams; ++stream) {
    const SequenceSlot slot(stream);
    const int index = length - kStreams + stream;
    model.editor->map_pages(history, slot, {TokenIndex(0), TokenIndex(length - 2 * kStreams)}, SequenceSlot(0));
    model.editor->add_entry(history, slot, length - 2 * kStreams, kStreams + stream);
    sampling.entries.push_back({slot, stream, 1, {.top_k = 40, .top_p = 0.9F, .repetition_penalty = 1.1F}, true});
    model.editor->add_entry(batch, slot, index, 1);
  }
  std::ranges::fill(batch.tokens, kLastSampled);

  // The history is not computed: its pages are only entered in the tables, where later edits of a word win.
  std::map<int, int> words;
  for (const auto& [word, value] : history.edits) words[word] = value;
  Batch tables;
  for (const auto& [word, value] : words) tables.edits.push_back({word, value});
  model.forward(tables);
  for (const SampleEntry& entry : sampling.entries) model.backend->load_sampler(entry.slot, {bias, prompt});
  model.backend->sample({});
  model.wait();

  const DeviceUsage before = model.usage();
  model.forward(batch);
  model.backend->sample(sampling);
  model.wait();
  const DeviceUsage after = model.usage();
  EXPECT_FALSE(batch.edits.empty());
  EXPECT_EQ(after.rotary_upload_bytes - before.rotary_upload_bytes, sizeof(float) * kStreams * MixedModel::kWidth);
  return {after.step_upload_bytes - before.step_upload_bytes, after.step_readback_bytes - before.step_readback_bytes};
}

TEST_P(GpuSteps, ADecodeStepOf64SequencesMovesUnder16KiBEachWayAtAnyLength) {
  for (const MixedModel::Layers& layers :
       {MixedModel::Layers{.windows = {kUnlimited, 128}, .has_recurrent = true}, {.has_latent = true}}) {
    const auto [sent, read] = decode_traffic(GetParam(), layers, 1024);
    fmt::print("a step sends {} bytes, and reads back {}\n", sent, read);
    EXPECT_THAT((std::array{sent, read}), ::testing::Each(::testing::AllOf(::testing::Gt(0), ::testing::Lt(16 << 10))));
    EXPECT_EQ(decode_traffic(GetParam(), layers, 32'768), std::pair(sent, read));
  }
}

TEST_P(GpuSteps, TheLargestStepCreatesNothing) {
  constexpr int kRows = 67;
  const int vocabulary = MixedModel::kVocabulary;
  MixedModel model(GetParam(), {{kUnlimited, 45}, true, true}, {20'000, kRows, kRows, 4096, 0, kRows});
  const DeviceUsage before = model.usage();

  Batch batch;
  std::vector<std::uint64_t> masks(kRows * mask_words(vocabulary));
  SampleBatch sampling{.masks = masks};
  for (int row = 0; row < kRows; ++row) {
    model.editor->add_entry(batch, SequenceSlot(row), 0, 1);
    sampling.entries.push_back({SequenceSlot(row), row, 1, {.presence_penalty = 1}, true, kMaxTopLogprobs});
    sampling.rows.push_back({.mask = row});
    set_token(std::span(masks).subspan(row * mask_words(vocabulary)), row + 1);
  }
  const PageTableLayout& tables = model.editor->tables();
  for (int word = static_cast<int>(tables.words) - 1; batch.edits.size() < tables.most_edits; --word) {
    batch.edits.push_back({word, 0});
  }
  std::vector<TokenId> every_token(vocabulary);
  std::iota(every_token.begin(), every_token.end(), 0);
  std::vector<TokenBias> bias(vocabulary);
  for (const TokenId token : every_token) bias[token] = {token, 1};

  model.forward(batch);
  for (const SampleEntry& entry : sampling.entries) {
    model.backend->load_sampler(entry.slot, {bias, every_token, every_token, every_token});
  }
  model.backend->sample(sampling);
  const StepResult result = model.wait();
  for (int row = 0; row < kRows; ++row) EXPECT_EQ(result.rows[row].token, row + 1);
  const DeviceUsage after = model.usage();
  EXPECT_GT(after.step_upload_bytes, tables.most_edits * sizeof(TableEdit));
  EXPECT_EQ(std::pair(after.created_objects, after.bytes), std::pair(before.created_objects, before.bytes));
}

INSTANTIATE_TEST_SUITE_P(Backends, GpuSteps, ::testing::Values("vulkan", "cuda_native"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace quire::testing
