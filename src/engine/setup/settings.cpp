#include "engine/setup/settings.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"
#include "kv_transfer/tier_set.h"

namespace quire {
namespace {

constexpr int kDefaultSequences = 64;
constexpr int kDefaultPromptTokens = 512;

/// Rows of logits in a step for scoring prompts, beyond one for each sequence.
constexpr int kScoringRows = 64;

/// A step's buffers are sized for its prompt tokens. More than this would never fit a step's time.
constexpr int kMostPromptTokens = 8192;

/// An encoder's pool holds so many beside its longest text, so that a step has texts to choose from.
constexpr int kWaitingEncoderTokens = 8192;

/// Under `--keep system`. Stored keys depend on it.
constexpr int kLeastKept = 4;

constexpr int kMostTokens = 1 << 30;
constexpr std::size_t kMostBlocks = 1 << 30;

int checked(std::string_view flag, int value, int lowest, int highest) {
  if (value < lowest || value > highest) {
    fail(ErrorKind::bad_setting, "{} is {}, but must be from {} to {}", flag, value, lowest, highest);
  }
  return value;
}

std::optional<WeightFormat> quantized_format(Quantize quantize) {
  if (quantize == Quantize::as_stored) return std::nullopt;
  if (quantize == Quantize::q8_0) return WeightFormat::q8_0;
  return quantize == Quantize::q4 ? WeightFormat::q4_k : WeightFormat::q4_0;
}

KvBound settle_bound(const EngineOptions& options) {
  const bool keeps_system = options.keep == EngineOptions::kKeepSystem;
  const int keep = keeps_system ? kLeastKept : checked("--keep", options.keep, 0, kMostTokens);
  if (!options.max_kv_size) return {};
  const int size = checked("--max-kv-size", *options.max_kv_size, 1, kMostTokens);
  if (keep >= size) {
    fail(ErrorKind::bad_setting, "--keep {} must be below --max-kv-size {}, which counts the kept tokens too", keep,
         size);
  }
  return {size, keep, keeps_system && size / 2 > keep ? size / 2 : 0};
}

int wanted_context(const EngineOptions& options, const Model& model, KvBound bound) {
  const int wanted = checked("--max-context", options.max_context.value_or(usual_context(model)), 1, kMostTokens);
  if (wanted > model.context && bound.size > model.context) {
    fail(ErrorKind::bad_setting,
         "--max-context {} is more than the model's context of {} tokens; lower it, or add a --max-kv-size of at most "
         "{}",
         wanted, model.context, model.context);
  }
  return wanted;
}

}  // namespace

int usual_context(const Model& model) {
  return model.pooling ? model.pooling->most_tokens.value_or(model.context) : model.context;
}

EngineOptions fit_options(EngineOptions options, const Model& model) {
  if (!model.pooling) return options;
  options.speculate = Speculate::off;
  options.draft_model.reset();
  options.max_kv_size.reset();
  if (options.max_context) options.max_context = std::min(*options.max_context, usual_context(model));
  if (!model.is_text_encoder) return options;

  // Its pool is only the scratch space of one layer's attention.
  options.kv_bits = 16;
  options.prefix_cache = false;
  options.tiers = {};
  options.max_context = options.max_context.value_or(usual_context(model));
  const KvLayout layout = KvLayout::plan(model.layers, options.kv_bits, {});
  options.cache_memory = layout.pool_blocks_for(*options.max_context + kWaitingEncoderTokens) * layout.block_bytes;
  if (options.quantize != Quantize::as_stored) options.quantize = Quantize::q8_0;
  return options;
}

int thread_count(const EngineOptions& options) {
  return checked("--threads", options.threads.value_or(usable_cores()), 1, 1024);
}

Settings settle(const EngineOptions& options, const Model& model) {
  if (options.kv_bits != 16 && options.kv_bits != 8 && options.kv_bits != 4) {
    fail(ErrorKind::bad_setting, "--kv-bits is {}, but must be 16, 8 or 4", options.kv_bits);
  }
  TierSet::check(options.tiers);
  Settings settings;
  settings.threads = thread_count(options);
  settings.pools = model.pooling.has_value();
  settings.prefix_cache = options.prefix_cache;
  settings.load.bound = settle_bound(options);
  settings.load.quantize = quantized_format(options.quantize);

  settings.limits = step_limits(options);
  checked("--max-queue", options.max_queue, 0, 1 << 20);

  settings.layout = KvLayout::plan(model.layers, options.kv_bits, settings.load.bound, model.recurrent);
  settings.max_context = wanted_context(options, model, settings.load.bound);
  if (model.encoder && settings.layout.is_bidirectional()) {
    // A tile's name stands for all that its tokens see ahead, which a gap's token would add to.
    check(model.encoder->vision.row_gap() == 0, "bidirectional tiles have no gaps");
    settings.layout.least_chunk = std::min(model.encoder->vision.most_tile_tokens(), settings.max_context);
  }
  if (model.is_text_encoder) {
    settings.layout.has_whole_texts = true;
    settings.layout.least_chunk = settings.max_context;
  }
  return settings;
}

SchedulerLimits step_limits(const EngineOptions& options, int halvings) {
  const int sequences =
      checked("--max-num-seqs", options.max_num_seqs.value_or(kDefaultSequences >> halvings), 1, 4096);
  const int prompt_tokens = checked(
      "--prefill-step-size", options.prefill_step_size.value_or(kDefaultPromptTokens >> halvings), 1, kMostTokens);
  return {.sequences = sequences,
          .prompt_tokens = std::min(prompt_tokens, kMostPromptTokens),
          .outputs = sequences + (kScoringRows >> halvings)};
}

void settle_context(Settings& settings, const EngineOptions& options) {
  const KvLayout& layout = settings.layout;
  const int wanted = settings.max_context;
  const int fitting = settings.max_context = longest_fitting(layout, settings.pool_blocks, wanted);
  if (fitting == wanted || (fitting > 0 && !options.max_context)) return;

  const std::size_t pool_bytes = options.cache_memory.value_or(settings.pool_blocks * layout.block_bytes);
  const int length = options.max_context.value_or(std::min(wanted, kPageTokens));
  const std::size_t needed = layout.pool_blocks_for(length) * layout.block_bytes;
  fail(ErrorKind::bad_setting,
       "a pool of {} ({} bytes) holds a request of at most {} tokens, but one of {} tokens needs {} ({} bytes); raise "
       "--cache-memory to {}KiB, {}or use --kv-bits or --max-kv-size",
       format_size(pool_bytes), pool_bytes, fitting, length, format_size(needed), needed,
       divide_up<std::size_t>(needed, 1024),
       fitting > 0 ? fmt::format("lower --max-context to {}, ", fitting) : "since no --max-context would fit, ");
}

std::size_t count_blocks(const KvLayout& layout, std::size_t pool_bytes) {
  return std::min(pool_bytes / layout.block_bytes, kMostBlocks);
}

int longest_fitting(const KvLayout& layout, std::size_t pool_blocks, int wanted) {
  const auto lengths = std::views::iota(1, wanted + 1);
  const auto fits = [&](int length) { return layout.pool_blocks_for(length) <= pool_blocks; };
  return static_cast<int>(std::ranges::partition_point(lengths, fits) - lengths.begin());
}

}  // namespace quire
