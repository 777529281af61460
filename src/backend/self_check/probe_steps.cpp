#include "backend/self_check/probe_steps.h"

#include <numeric>
#include <utility>

#include "backend/self_check/random_weights.h"
#include "base/error.h"

namespace quire::probing {
namespace {

/// Every other sequence keeps so many tokens, if there is a bound.
constexpr int kOwnKeep = 11;

/// Some tokens of a new sequence, from a page's start.
struct Chunk {
  int first_page = 0;
  int tokens = 0;
};

constexpr int kPromptPages = 6;
constexpr int kPromptTokens = kPromptPages * kPageTokens;
constexpr int kFarPage = 17;  ///< Past the second segment of any attention kernel.

/// A step for each size of tile that products have, and one that comes twice, as decoding does.
///
/// The first chunk is the prompt. Every other has the prompt's pages as its past, by turns, and goes on from the
/// prompt's recurrent state. So a long context costs no long prompt.
const std::vector<std::vector<Chunk>> kSteps{
    {{0, kPromptTokens}}, {{1, 65}}, {{2, 9}, {1, 1}, {3, 1}}, {{kFarPage, 1}}, {{2, 1}}};
constexpr int kSequences = 7;
constexpr int kWrittenPages = 14;

/// In bidirectional layers, a sequence is a series of tiles of this size. It is more than a probe's window.
constexpr int kBidirectionalTokens = 50;
constexpr int kWindowPatches = 5 * kTokenPatches;

/// Plans steps as the cache and the scheduler would. No block is used twice.
class StepPlanner {
 public:
  explicit StepPlanner(const ProbeProgram& probes)
      : layout_(probes.layout),
        feature_blocks_(feature_page_blocks(probes)),
        capacity_{.pool_blocks = kWrittenPages * layout_.peak_blocks(1) + feature_blocks_,
                  .rows = kPromptTokens,
                  .outputs = kPromptTokens,
                  .context = (kFarPage + 1) * kPageTokens,
                  .tile_tokens = kTileTokens,
                  .sequences = kSequences},
        tables_(capacity_.page_tables(layout_)),
        prompt_pages_(layout_.groups.size()) {}

  const Capacity& capacity() const { return capacity_; }

  Batch plan(std::span<const Chunk> chunks) {
    Batch batch;
    for (const Chunk& chunk : chunks) add_entry(batch, chunk);
    batch.output_rows.resize(batch.rows());
    std::iota(batch.output_rows.begin(), batch.output_rows.end(), 0);
    if (feature_blocks_ > 0 && batch.rows() == kPromptTokens) {
      const BlockList page = add_list(batch, feature_blocks_);
      batch.saves = {{0, kTileTokens, page}};
      batch.features = {{0, kTileTokens, 0}, {kTileTokens, kTileTokens, 0, page}};
    }
    check(used_slots_ <= capacity_.sequences && std::cmp_less_equal(used_blocks_, capacity_.pool_blocks),
          "the probes' steps fit");
    return batch;
  }

 private:
  static int feature_page_blocks(const ProbeProgram& probes) {
    const Program& program = probes.program;
    if (!program.encoder) return 0;
    const Vision vision{.feature_floats = program.buffers[program.encoder->features.front().value()].width};
    return vision.feature_page_blocks(probes.layout.block_bytes);
  }

  BlockList add_list(Batch& batch, int blocks) {
    const BlockList list(tables_.first_list + used_blocks_);
    for (int block = 0; block < blocks; ++block) batch.edits.push_back({list.value() + block, used_blocks_++});
    return list;
  }

  void add_entry(Batch& batch, const Chunk& chunk) {
    const TokenIndex first = start_of_page(chunk.first_page);
    BatchEntry entry{{first, first + chunk.tokens}, batch.rows(), SequenceSlot(used_slots_++)};
    entry.adapter = used_slots_ % static_cast<int>(kProbedRanks.size() + 1) - 1;  // Each in turn, and then none.
    entry.keep = used_slots_ % 2 * kOwnKeep;
    for (int token = 0; token < chunk.tokens; ++token) {
      batch.tokens.push_back(static_cast<TokenId>(random_() % kInputRows));
      const Position position(first.value() + token);
      batch.positions.push_back({position, position, position});
      const TokenIndex tile_end(round_up(position.value() + 1, kBidirectionalTokens));
      if (layout_.is_bidirectional()) batch.horizons.push_back(std::min(tile_end, entry.tokens.end));
    }
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      const PageSpan seen = layout_.groups[group].attention_span.with_keep(entry.keep).pages_for(first);
      for (int page = 0; page < pages_before(entry.tokens.end); ++page) {
        if (!seen.contains(page)) continue;
        const BlockList list = page < chunk.first_page ? prompt_pages_[group][page % kPromptPages]
                                                       : add_list(batch, layout_.groups[group].blocks_per_page);
        if (chunk.first_page == 0) prompt_pages_[group].push_back(list);
        batch.edits.push_back({tables_.word_of(entry.slot, group, page), list.value()});
      }
    }
    if (layout_.state_blocks > 0) {
      entry.first_run = static_cast<int>(batch.runs.size());
      entry.runs = 1;
      batch.runs.push_back({entry.first_row, chunk.tokens, prompt_state_, add_list(batch, layout_.state_blocks)});
      prompt_state_ = prompt_state_.value_or(batch.runs.back().to);
    }
    batch.entries.push_back(entry);
  }

  const KvLayout& layout_;
  int feature_blocks_;
  Capacity capacity_;
  PageTableLayout tables_;
  std::vector<std::vector<BlockList>> prompt_pages_;  ///< [groups][pages]
  std::optional<BlockList> prompt_state_;
  int used_blocks_ = 0;
  int used_slots_ = 0;
  std::minstd_rand random_;
};

void encode_tile(const ProbeProgram& probes, RandomWeights& random, Backend& backend) {
  constexpr int kPatches = kTileTokens * kTokenPatches;
  const EncoderProgram& encoder = *probes.program.encoder;
  const int width = probes.program.buffers[encoder.pixels.value()].width;
  std::vector<float> pixels(static_cast<std::size_t>(kPatches) * padded_width(width));
  std::vector<RowBlend> blends;
  std::vector<TokenRange> windows;
  for (int patch = 0; patch < kPatches; ++patch) {
    std::ranges::copy(random.floats(width), pixels.begin() + patch * padded_width(width));
    blends.push_back({{patch % kInputRows, patch % 7, patch % 5, 0}, {0.5F, 0.25F, 0.125F, 0.125F}});
    const TokenIndex start(patch - patch % kWindowPatches);
    windows.push_back({start, std::min(start + kWindowPatches, TokenIndex(kPatches))});
  }
  const std::vector<std::vector<float>> no_rotations(probes.rotary_dims.size());
  const TileSpan tile{{TokenIndex(0), TokenIndex(kTileTokens)}};
  const Batch first{.piece = {{tile, 0, 0, kTileTokens}}};
  backend.forward({first, no_rotations, pixels.data(), blends});
  backend.finish({});
  const Batch second{.piece = {{tile, 1, 0, kTileTokens}}};
  backend.forward({.batch = second, .rotations = no_rotations, .windows = windows});
  backend.finish({});
}

}  // namespace

std::vector<ProbeReading> run_probes(const ProbeProgram& probes, Backend& backend) {
  StepPlanner planner(probes);
  probes.load(backend);
  backend.prepare(probes.program, probes.layout, planner.capacity(), {});
  RandomWeights random;
  if (probes.program.encoder) encode_tile(probes, random, backend);

  std::vector<ProbeReading> readings;
  for (const std::vector<Chunk>& chunks : kSteps) {
    const Batch batch = planner.plan(chunks);
    std::vector<std::vector<float>> rotations;
    rotations.reserve(probes.rotary_dims.size());
    for (const int dim : probes.rotary_dims) rotations.push_back(random.floats(batch.tokens.size() * dim));
    backend.forward({batch, rotations});
    backend.finish({});
    readings.push_back({batch.rows(), backend.read_logits()});
  }
  return readings;
}

}  // namespace quire::probing
