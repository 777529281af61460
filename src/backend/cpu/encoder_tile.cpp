#include "backend/cpu/encoder_tile.h"

namespace quire::cpu {
namespace {

/// A pool that one sequence of one layer fills, with its pages in order.
Pool pool_of_one_sequence(const LayerState& layer, int tokens) {
  const int pages = pages_before(TokenIndex(tokens));
  const Capacity capacity{.pool_blocks = static_cast<std::size_t>(pages), .rows = tokens, .context = tokens};
  Pool pool(KvLayout::plan({&layer, 1}, 16, {}), capacity);
  const PageTableLayout tables = capacity.page_tables(pool.layout());
  for (int page = 0; page < pages; ++page) {
    const int list = tables.first_list + page;
    pool.edit_tables(std::array{TableEdit{tables.word_of(SequenceSlot(0), 0, page), list}, TableEdit{list, page}});
  }
  return pool;
}

}  // namespace

EncoderTile::Patches::Patches(const Kernels& kernels, ThreadPool& threads, const LayerState& layer, int count)
    : pool(pool_of_one_sequence(layer, count)), attention(kernels, threads, pool) {}

EncoderTile::EncoderTile(const Kernels& kernels, ThreadPool& threads, const Pool& pool, const EncoderProgram& program,
                         std::vector<Rows> features)
    : threads_(threads),
      pool_(pool),
      token_patches_(program.token_patches),
      features_(std::move(features)),
      batch_{.entries = {{}}} {
  if (!program.attends()) return;
  patches_ = std::make_unique<Patches>(kernels, threads, program.attention, features_.front().count * token_patches_);
}

const Batch& EncoderTile::as_batch(const EncoderPiece& piece) {
  const TokenIndex first(piece.first * token_patches_);
  batch_.entries.front().tokens = {first, first + piece.count * token_patches_};
  return batch_;
}

void EncoderTile::store(const EncoderPiece& piece, const Rows& keys, const Rows& values) {
  const Batch& batch = as_batch(piece);
  threads_.for_each(keys.count, keys.grain(),
                    [&](int row) { patches_->attention.store({batch, row}, 0, keys[row], values[row]); });
}

void EncoderTile::attend(const EncoderPiece& piece, const Rows& queries, float scale,
                         std::span<const TokenRange> windows, const Rows& out) {
  const TokenRange all{TokenIndex(0), TokenIndex(piece.tile.cells() * token_patches_)};
  patches_->attention.attend(as_batch(piece), 0,
                             {.queries = queries, .scale = scale, .windows = windows, .all_see = all}, out);
}

void EncoderTile::save_features(const Batch& batch) const {
  const std::size_t width = features_.front().width;
  for (const FeatureSave& save : batch.saves) {
    for (std::size_t row = 0; row < save.count * features_.size(); ++row) {
      const float* values = features_[row % features_.size()][save.first + static_cast<int>(row / features_.size())];
      pool_.for_each_run(save.page, row * width, width, [&](float* stored, std::size_t done, std::size_t count) {
        std::copy_n(values + done, count, stored);
      });
    }
  }
}

void EncoderTile::take_features(const Batch& batch, const op::TakeFeatures& take, const Rows& out) const {
  const std::size_t width = out.width;
  for (const FeatureRun& run : batch.features) {
    for (int row = 0; row < run.rows; ++row) {
      float* values = out[run.first_row + row];
      const auto put = [&](const float* from, std::size_t done, std::size_t count) {
        for (std::size_t at = 0; at < count; ++at)
          values[done + at] = take.accumulate ? values[done + at] + from[at] : from[at];
      };
      if (run.page) {
        pool_.for_each_run(*run.page, ((run.first + row) * features_.size() + take.set) * width, width, put);
      } else {
        put(features_[take.set][run.first + row], 0, width);
      }
    }
  }
}

}  // namespace quire::cpu
