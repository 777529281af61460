#include "engine/settings.h"

#include <algorithm>
#include <ranges>

#include "base/system.h"
#include "base/units.h"

namespace quire {
namespace {

constexpr int kDefaultSequences = 64;
constexpr int kDefaultPromptTokens = 512;

/// Rows of logits in a step for scoring prompts, beyond one for each sequence.
constexpr int kScoringRows = 64;

/// A step's buffers are sized for its prompt tokens. More than this would never fit a step's time.
constexpr int kMostPromptTokens = 8192;

constexpr int kMostTokens = 1 << 30;
constexpr std::size_t kMostBlocks = 1 << 30;
constexpr std::size_t kSmallestDefaultPool = std::size_t{64} << 20;

int checked(std::string_view flag, int value, int lowest, int highest) {
  if (value < lowest || value > highest) {
    fail(ErrorKind::bad_setting, "{} is {}, but must be from {} to {}", flag, value, lowest, highest);
  }
  return value;
}

KvBound settle_bound(const EngineOptions& options) {
  checked("--keep", options.keep, 0, kMostTokens);
  if (!options.max_kv_size) return {};
  checked("--max-kv-size", *options.max_kv_size, 1, kMostTokens);
  if (options.keep >= *options.max_kv_size) {
    fail(ErrorKind::bad_setting, "--keep {} must be below --max-kv-size {}, which counts the kept tokens too",
         options.keep, *options.max_kv_size);
  }
  return {*options.max_kv_size, options.keep};
}

std::size_t settle_pool_bytes(const EngineOptions& options, std::size_t spare_memory) {
  const std::size_t most = std::max(spare_memory, kSmallestDefaultPool);
  if (options.cache_memory > most) {
    fail(ErrorKind::bad_setting, "--cache-memory is {}, but only {} of memory is free beside the weights; lower it",
         format_size(*options.cache_memory), format_size(spare_memory));
  }
  return options.cache_memory.value_or(std::max(spare_memory / 2, kSmallestDefaultPool));
}

int wanted_context(const EngineOptions& options, const Model& model, KvBound bound) {
  const int wanted = checked("--max-context", options.max_context.value_or(model.context), 1, kMostTokens);
  if (wanted > model.context && bound.size > model.context) {
    fail(ErrorKind::bad_setting,
         "--max-context {} is more than the model's context of {} tokens; lower it, or add a --max-kv-size of at most "
         "{}",
         wanted, model.context, model.context);
  }
  return wanted;
}

int settle_context(const EngineOptions& options, int wanted, const KvLayout& layout, std::size_t pool_bytes) {
  const auto needed_bytes = [&](int length) { return layout.pool_blocks_for(length) * layout.block_bytes; };
  const auto lengths = std::views::iota(1, wanted + 1);
  const int fitting = static_cast<int>(
      std::ranges::partition_point(lengths, [&](int length) { return needed_bytes(length) <= pool_bytes; }) -
      lengths.begin());
  if (fitting == wanted || (fitting > 0 && !options.max_context)) return fitting;

  const int length = options.max_context.value_or(std::min(wanted, kPageTokens));
  const std::size_t needed = needed_bytes(length);
  fail(ErrorKind::bad_setting,
       "a pool of {} ({} bytes) holds a request of at most {} tokens, but one of {} tokens needs {} ({} bytes); raise "
       "--cache-memory to {}KiB, {}or use --kv-bits or --max-kv-size",
       format_size(pool_bytes), pool_bytes, fitting, length, format_size(needed), needed,
       divide_up<std::size_t>(needed, 1024),
       fitting > 0 ? fmt::format("lower --max-context to {}, ", fitting) : "since no --max-context would fit, ");
}

}  // namespace

Settings settle(const EngineOptions& options, const Model& model, std::size_t spare_memory) {
  if (options.kv_bits != 16 && options.kv_bits != 8 && options.kv_bits != 4) {
    fail(ErrorKind::bad_setting, "--kv-bits is {}, but must be 16, 8 or 4", options.kv_bits);
  }
  Settings settings;
  settings.threads = checked("--threads", options.threads.value_or(usable_cores()), 1, 1024);
  settings.load.bound = settle_bound(options);
  if (options.quantize != Quantize::as_stored) {
    settings.load.quantize = options.quantize == Quantize::q8_0 ? WeightFormat::q8_0 : WeightFormat::q4_0;
  }

  SchedulerLimits& limits = settings.limits;
  limits.sequences = checked("--max-num-seqs", options.max_num_seqs.value_or(kDefaultSequences), 1, 4096);
  limits.prompt_tokens =
      checked("--prefill-step-size", options.prefill_step_size.value_or(kDefaultPromptTokens), 1, kMostTokens);
  limits.prompt_tokens = std::min(limits.prompt_tokens, kMostPromptTokens);
  limits.outputs = limits.sequences + kScoringRows;

  settings.layout = KvLayout::plan(model.layers, options.kv_bits, settings.load.bound, model.recurrent);
  const int wanted = wanted_context(options, model, settings.load.bound);
  const std::size_t pool_bytes = settle_pool_bytes(options, spare_memory);
  settings.max_context = settle_context(options, wanted, settings.layout, pool_bytes);
  settings.pool_blocks = std::min(pool_bytes / settings.layout.block_bytes, kMostBlocks);
  return settings;
}

std::size_t estimate_weight_bytes(const WeightFiles& files, Quantize quantize) {
  std::size_t total = 0;
  for (const auto& [name, entry] : files.tensors()) {
    const std::size_t bytes = entry.tensor.bytes.size();
    const bool shrinks = quantize != Quantize::as_stored && entry.tensor.type != "U8";
    const std::size_t blocks = bytes / (entry.tensor.type == "F32" ? 4 : 2) / 32;
    total += shrinks ? blocks * (quantize == Quantize::q8_0 ? 34 : 18) : bytes;
  }
  return total;
}

}  // namespace quire
