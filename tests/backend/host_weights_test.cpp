// Weights that come from their file, against the same ones copied at once.

#include <gmock/gmock.h>
#include <sys/mman.h>

#include "backend/cpu/expert_products.h"
#include "backend/random_matrix.h"
#include "spec/stored_ranges.h"
#include "support/support.h"

namespace quire::cpu {
namespace {

using ::testing::HasSubstr;

constexpr int kExperts = 12;
constexpr int kWidth = 256;
constexpr int kInner = 768;
constexpr int kTableRows = 20'000;  // Many pieces, also from a disk.
constexpr int kTokenRows = 3;

/// A table, a dense matrix and a layer of experts, and the weights' side of a CPU backend for them.
class StreamedModel {
 public:
  StreamedModel(std::span<const MatrixSource> sources, const HostWeightLimits& limits) : weights(threads_, limits) {
    for (const MatrixSource& source : sources) weights.add_matrix(source);
    for (int id = 2; id < std::ssize(sources); id += 3) {
      layer_.experts.push_back({MatrixId(id), MatrixId(id + 1), MatrixId(id + 2)});
    }
    weights.prepare({.operations = {op::Embed{kTable}, op::MatMul{.weight = kDense}, layer_}});
  }

  /// All that one step gives, in which each row visits one of these experts.
  std::vector<float> step(const std::array<int, kTokenRows>& experts) {
    std::vector<float> in;
    std::vector<float> dense;
    std::vector<float> results;
    const Rows inputs = Rows::in(in, kTokenRows, kWidth);
    weights.read_rows(kTable, std::array{7, kTableRows - 1, 4000}, inputs);
    const Products::Job job{.matrix = kDense, .count = kTokenRows};
    products_.multiply({&job, 1}, inputs, Rows::in(dense, kTokenRows, kTableRows), {});
    visit(experts, inputs, results);
    results.insert(results.end(), dense.begin(), dense.end());
    return results;
  }

  void visit(const std::array<int, kTokenRows>& experts, const Rows& inputs, std::vector<float>& results) {
    const std::array<ExpertVisits, kTokenRows> visits{{{experts[0], 0, 1}, {experts[1], 1, 1}, {experts[2], 2, 1}}};
    experts_.run(layer_, visits, std::array{2, 0, 1}, inputs, Rows::in(results, kTokenRows, kWidth));
    weights.end_step();
  }

 private:
  static constexpr MatrixId kTable{0};
  static constexpr MatrixId kDense{1};

  ThreadPool threads_{3};
  op::Experts layer_{.inner = kInner};

 public:
  HostWeights weights;

 private:
  Products products_{*supported_kernels().front(), threads_, weights};
  ExpertProducts experts_{threads_, weights, products_};
};

class HostWeightsTest : public ::testing::Test {
 protected:
  HostWeightsTest() {
    using enum WeightFormat;
    std::string content = "an odd start";
    std::vector<std::size_t> offsets;
    const auto add = [&](WeightFormat format, int rows, int columns) {
      const testing::RandomMatrix matrix(format, 64, columns, {}, offsets.size());
      offsets.push_back(content.size());
      const std::string_view bytes(reinterpret_cast<const char*>(matrix.rows.data),
                                   ranges_of(matrix.rows, columns)[0].end);
      // A stride that is no multiple of a panel keeps the panels apart.
      for (int row = 0; row < rows; ++row) content += bytes.substr(row % 61 * bytes.size() / 64, bytes.size() / 64);
      sources_.push_back(
          {{{.format = format, .row_stride = static_cast<std::size_t>(columns), .count = rows}}, columns});
    };
    add(q8_0, kTableRows, kWidth);
    add(q6_k, kTableRows, kWidth);
    for (int expert = 0; expert < kExperts; ++expert) {
      add(q4_k, kInner, kWidth);
      add(q4_k, kInner, kWidth);
      add(expert % 3 == 0 ? q5_k : gguf_mxfp4, kWidth, kInner);
    }
    file_ = std::make_shared<const MappedFile>(folder_.write("weights", content));
    for (std::size_t at = 0; at < offsets.size(); ++at)
      sources_[at].parts[0].data = file_->mapping().data() + offsets[at];
    copied_.emplace(sources_, HostWeightLimits());
    // From here on, touching the mapping kills the test, as it would a server whose file had been cut.
    EXPECT_EQ(::mprotect(file_->mapping().data(), file_->mapping().size(), PROT_NONE), 0);
  }

  std::vector<MatrixSource> in_file() const {
    std::vector<MatrixSource> sources = sources_;
    const auto files = std::make_shared<const MappedFiles>(1, file_);
    for (MatrixSource& source : sources) source.files = files;
    return sources;
  }

  void expect_same_step(StreamedModel& model, int first) {
    const std::array experts{first % kExperts, (first + 1) % kExperts, (first + 5) % kExperts};
    const std::vector<float> expected = copied_->step(experts);
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span<const float>(model.step(experts))),
                                   std::as_bytes(std::span(expected))));
  }

  std::size_t dense_bytes() const { return copied_->weights.matrix(MatrixId(1)).bytes(); }

  testing::ScratchFolder folder_;
  std::vector<MatrixSource> sources_;
  std::shared_ptr<const MappedFile> file_;
  std::optional<StreamedModel> copied_;
};

TEST_F(HostWeightsTest, AnyLimitGivesTheSameBitsAndIsKept) {
  const std::size_t all = copied_->weights.bytes();
  for (const std::size_t limit : {std::size_t{0}, dense_bytes() / 2, dense_bytes() + (2 << 20), all - 1}) {
    StreamedModel model(in_file(), {limit});
    for (int step = 0; step < 4; ++step) expect_same_step(model, 4 * step);
    EXPECT_EQ(model.weights.bytes(), all);
    EXPECT_LE(model.weights.usage().host_bytes, limit);
    EXPECT_GT(model.weights.usage().read_bytes, model.weights.usage().host_bytes);
  }
}

TEST_F(HostWeightsTest, AModelThatFitsServesWhileItLoadsAndThenLetsGoOfItsFile) {
  StreamedModel model(in_file(), {.load_at_once_bytes = 0});
  EXPECT_EQ(model.weights.usage().loading_bytes, model.weights.bytes());
  expect_same_step(model, 0);
  expect_same_step(model, 1);
  const WeightUsage partly = model.weights.usage();
  EXPECT_GT(partly.host_bytes, dense_bytes());
  EXPECT_GT(partly.loading_bytes, 0);
  EXPECT_GT(file_.use_count(), 1);
  while (model.weights.load_more()) expect_same_step(model, 2);

  EXPECT_EQ(model.weights.usage().host_bytes, model.weights.bytes());
  EXPECT_EQ(file_.use_count(), 1);
  std::filesystem::resize_file(file_->path(), 0);
  for (int step = 0; step < 4; ++step) expect_same_step(model, 3 * step);
}

TEST_F(HostWeightsTest, StepsAloneLoadTheEmbedding) {
  StreamedModel model(in_file(), {.load_at_once_bytes = 0});
  for (int step = 0; step < 3; ++step) expect_same_step(model, 0);
  const std::uint64_t read_bytes = model.weights.usage().read_bytes;
  expect_same_step(model, 0);
  EXPECT_EQ(model.weights.usage().read_bytes, read_bytes);
}

TEST_F(HostWeightsTest, RowsOfOnePanelShareARead) {
  StreamedModel model(in_file(), {0});
  const std::array rows{40, 3, 63, 40, 31, 32};
  const auto look_up = [&](HostWeights& weights) {
    std::vector<float> values;
    weights.read_rows(MatrixId(0), rows, Rows::in(values, rows.size(), kWidth));
    weights.end_step();
    return values;
  };
  EXPECT_EQ(look_up(model.weights), look_up(copied_->weights));
  EXPECT_EQ(model.weights.usage().read_bytes, ranges_of(sources_[0].parts[0].take(0, 64), kWidth)[0].size());
}

TEST_F(HostWeightsTest, TheTextModelGetsMemoryBeforeTheEncoder) {
  ThreadPool threads(1);
  HostWeights weights(threads, {copied_->weights.matrix(MatrixId(0)).bytes()});
  const std::vector<MatrixSource> sources = in_file();
  const MatrixId of_encoder = weights.add_matrix(sources[0]);
  const MatrixId of_text = weights.add_matrix(sources[1]);
  Program program{.operations = {op::MatMul{.weight = of_text}}, .encoder = EncoderProgram{}};
  program.encoder->stages.push_back({op::MatMul{.weight = of_encoder}});
  weights.prepare(program);
  EXPECT_TRUE(weights.is_in_memory(of_text));
  EXPECT_FALSE(weights.is_in_memory(of_encoder));
}

TEST_F(HostWeightsTest, ExpertsThatAreMuchUsedComeToStay) {
  StreamedModel model(in_file(), {dense_bytes() + (3 << 20)});
  const std::array experts{0, 1, 2};
  std::vector<float> in = testing::random_floats(kTokenRows * kWidth, 1);
  std::vector<float> results;
  model.visit(experts, Rows::in(in, kTokenRows, kWidth), results);
  EXPECT_EQ(model.weights.usage().file_experts, kTokenRows);
  for (int step = 0; step < 20; ++step) model.visit(experts, Rows::in(in, kTokenRows, kWidth), results);
  const WeightUsage settled = model.weights.usage();
  model.visit(experts, Rows::in(in, kTokenRows, kWidth), results);
  EXPECT_EQ(model.weights.usage().read_bytes, settled.read_bytes);
  EXPECT_EQ(model.weights.usage().host_experts, settled.host_experts + kTokenRows);
  for (int step = 0; step < 3; ++step) expect_same_step(model, 5 * step);
}

TEST_F(HostWeightsTest, ACutFileFailsWhatNeedsItAndLeavesTheRestSound) {
  StreamedModel model(in_file(), {dense_bytes() + (3 << 20)});
  std::filesystem::resize_file(file_->path(), 100);
  std::vector<float> in = testing::random_floats(kTokenRows * kWidth, 1);
  std::vector<float> results;
  std::vector<float> expected;
  EXPECT_THAT(testing::error_of([&] { model.step({0, 1, 2}); }), HasSubstr("has been cut"));
  const std::array absent{1, 10, 11};
  const std::array kept{9, 10, 11};
  for (int step = 0; step < 3; ++step) {
    EXPECT_THAT(testing::error_of([&] { model.visit(absent, Rows::in(in, kTokenRows, kWidth), results); }),
                HasSubstr("has been cut"));
    EXPECT_FALSE(model.weights.load_more());
    model.visit(kept, Rows::in(in, kTokenRows, kWidth), results);
    copied_->visit(kept, Rows::in(in, kTokenRows, kWidth), expected);
    EXPECT_EQ(results, expected);
  }
  EXPECT_TRUE(model.weights.usage().file_has_changed);
}

TEST_F(HostWeightsTest, AFileThatIsCutInTheMiddleOfABatchFailsItWithNoWrongPanel) {
  const std::unique_ptr<FileMatrix> matrix = FileMatrix::of(in_file()[1]);
  const PackedMatrix& expected = copied_->weights.matrix(MatrixId(1));
  const MatrixStream::Request request{.matrices = {matrix.get()}, .panels = expected.panels()};
  ThreadPool threads(3);
  // Fewer buffers than threads, with and without readers. The second stream's are too small for a piece.
  MatrixStream direct(threads, {.readers = 4, .piece_bytes = 1 << 15, .buffers = 2, .buffer_bytes = 1 << 17});
  MatrixStream cached(threads, {.readers = 0, .piece_bytes = 1 << 15, .buffers = 2, .buffer_bytes = 1 << 12});
  std::atomic<int> panels = 0;
  int cut_at = -1;
  const auto compare = [&](int /*tag*/, int /*matrix*/, int panel, std::byte* packed) {
    EXPECT_EQ(std::memcmp(packed, expected.panel(panel).data, expected.bands[0].panel_bytes), 0);
    if (++panels == cut_at) std::filesystem::resize_file(file_->path(), 100);
  };
  for (MatrixStream* stream : {&direct, &cached}) {
    stream->announce({&request, 1});
    stream->cancel();
    stream->announce({&request, 1});
    stream->run(compare, {});
    EXPECT_EQ(panels.exchange(0), expected.panels());
  }

  cut_at = expected.panels() / 2;
  for (MatrixStream* stream : {&direct, &cached, &direct}) {
    stream->announce({&request, 1});
    stream->announce({&request, 1});
    EXPECT_THAT(testing::error_of([&] { stream->run(compare, {}); }), HasSubstr("since it was opened"));
  }
  EXPECT_LT(panels, expected.panels());
  direct.announce({&request, 1});  // Its destructor must not wait for this to be run.
}

TEST_F(HostWeightsTest, PanelsAreCopiedFromWhereverTheyAre) {
  StreamedModel model(in_file(), {dense_bytes()});
  const std::array ids{MatrixId(4), MatrixId(1), MatrixId(2)};
  std::vector<std::byte> expected;
  for (const MatrixId id : ids) {
    const PackedMatrix& matrix = copied_->weights.matrix(id);
    expected.insert(expected.end(), matrix.data, matrix.data + matrix.bytes());
  }
  std::vector<std::byte> panels(expected.size(), std::byte{7});
  model.weights.copy_panels(ids, panels.data());
  EXPECT_TRUE(panels == expected);
}

TEST(HostWeights, ReadsEveryFormatPanelByPanel) {
  constexpr int kRows = 70;
  constexpr int kColumns = 512;
  const testing::ScratchFolder folder;
  for (const WeightFormat format : testing::every_format()) {
    SCOPED_TRACE(name_of(format));
    const testing::RandomMatrix matrix(format, kRows, kColumns, {.tile_rows = 24, .tile_columns = 128});
    const auto source_of = [&](const StoredRows& rows) {
      return MatrixSource{{rows.take(1, kRows / 2, 2), rows.take(0, kRows / 2, 2)}, kColumns};
    };
    const testing::Packed expected(source_of(matrix.rows));

    StoredRows rows = matrix.rows;
    std::string content = "odd";
    std::vector<std::size_t> offsets;
    for (const StoredRange range : ranges_of(rows, kColumns)) {
      const std::byte* tensor = *tensors_of(rows)[offsets.size()];
      offsets.push_back(content.size());
      content.append(reinterpret_cast<const char*>(tensor), range.end);
    }
    const auto file = std::make_shared<const MappedFile>(folder.write("weights", content));
    ASSERT_EQ(::mprotect(file->mapping().data(), file->mapping().size(), PROT_NONE), 0);
    for (std::size_t at = 0; at < offsets.size(); ++at) *tensors_of(rows)[at] = file->mapping().data() + offsets[at];
    MatrixSource source = source_of(rows);
    source.files = std::make_shared<const MappedFiles>(1, file);
    const std::unique_ptr<FileMatrix> in_file = FileMatrix::of(source);
    ASSERT_NE(in_file, nullptr);

    std::vector<std::byte> memory(expected.memory.size());
    PackedMatrix packed = expected.matrix;
    packed.data = memory.data();
    const FileMatrix* const only = in_file.get();
    for (int panel = 0; panel < packed.panels(); ++panel) {
      Piece piece({});
      piece.read({&only, 1}, panel, 1);
      pack_panel(piece.source(0), packed.panel(panel));
    }
    EXPECT_TRUE(memory == expected.memory);
  }
}

TEST(HostWeights, RefusesFarMoreThanItsLimitOfWhatCannotBeStreamed) {
  ThreadPool threads(1);
  HostWeights weights(threads, {1 << 20});
  const MatrixSource outside_files{{{.row_stride = 8192, .count = 8192}}, 8192};
  EXPECT_THAT(testing::error_of([&] { weights.add_matrix(outside_files); }), HasSubstr("raise --weight-memory"));
}

}  // namespace
}  // namespace quire::cpu
