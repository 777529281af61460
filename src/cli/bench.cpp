#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <thread>
#include <utility>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/load.h"

namespace quire::cli {
namespace {

struct Workload {
  std::string_view name;
  int streams;
  int prompt_tokens;
  int reply_tokens;

  /// The last token of a reply is drawn, but never run through the model.
  int computed_tokens() const { return streams * (prompt_tokens + reply_tokens - 1); }
};

std::vector<EngineRequest> make_requests(const Workload& workload, int vocabulary_size) {
  std::minstd_rand random;
  std::vector<EngineRequest> requests(workload.streams);
  for (EngineRequest& request : requests) {
    request.prompt.resize(workload.prompt_tokens);
    std::ranges::generate(request.prompt, [&] { return static_cast<TokenId>(random() % vocabulary_size); });
    request.sampling.temperature = 0;
    request.max_tokens = workload.reply_tokens;
    request.ignore_eos = true;
  }
  return requests;
}

struct Speed {
  float tokens_per_second = 0;
  std::optional<float> idle_share;        ///< Of the time, in which the GPU ran no step.
  std::optional<float> gpu_expert_share;  ///< Of the uses of experts, if there were any.
};

std::optional<double> busy_seconds(const Engine& engine) {
  return engine.stats().device.value_or(DeviceUsage()).busy_seconds;
}

std::uint64_t expert_uses(const WeightUsage& usage) {
  return usage.gpu_experts + usage.host_experts + usage.file_experts;
}

/// Loading stops at a read that fails. The steps that follow then tell why.
void wait_until_loaded(const Engine& engine) {
  constexpr Duration kLongestStall = std::chrono::seconds(30);
  std::size_t left = engine.stats().weights.loading_bytes;
  for (Duration progressed = system_clock().elapsed();
       left > 0 && system_clock().elapsed() - progressed < kLongestStall;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const std::size_t before = std::exchange(left, engine.stats().weights.loading_bytes);
    if (left < before) progressed = system_clock().elapsed();
  }
}

Speed measure_speed(Engine& engine, const Workload& workload) {
  std::vector<EngineRequest> requests = make_requests(workload, engine.info().vocabulary_size);
  const std::optional<double> busy_before = busy_seconds(engine);
  const WeightUsage before = engine.stats().weights;
  const Duration start = system_clock().elapsed();
  // Read in turn, since a stream that is left unread is stalled.
  for (std::vector<Stream> open = engine.submit(std::move(requests)); !open.empty();) {
    std::vector<Stream> still_open;
    for (Stream& stream : open) {
      const StreamUpdate update = stream.wait();
      update.finish ? require_success(*update.finish, update.failure) : still_open.push_back(std::move(stream));
    }
    open = std::move(still_open);
  }
  const double seconds = to_seconds(system_clock().elapsed() - start);
  Speed speed{static_cast<float>(workload.computed_tokens() / seconds)};
  if (busy_before) speed.idle_share = std::max(1 - (*busy_seconds(engine) - *busy_before) / seconds, 0.0);
  const WeightUsage after = engine.stats().weights;
  if (const std::uint64_t uses = expert_uses(after) - expert_uses(before); uses > 0) {
    speed.gpu_expert_share = static_cast<float>(after.gpu_experts - before.gpu_experts) / static_cast<float>(uses);
  }
  return speed;
}

Speed best_speed(Engine& engine, const Workload& workload, int runs) {
  Speed best;
  for (int run = 0; run < runs; ++run) {
    best = std::ranges::max(best, measure_speed(engine, workload), {}, &Speed::tokens_per_second);
  }
  return best;
}

}  // namespace

void bench(BenchSettings settings) {
  settings.engine.prefix_cache = false;        // Or every run after the first would measure the cache.
  settings.engine.speculate = Speculate::off;  // Replies to random tokens repeat themselves.
  auto engine = std::make_unique<Engine>(fetch(settings), settings.engine);
  const EngineInfo info = engine->info();
  require_generation(info.task(), settings);
  describe(settings, info);
  if (std::max(settings.prompt_tokens, settings.reply_tokens) >= info.max_context) {
    fail(ErrorKind::bad_setting, "--prompt-tokens ({}) and --reply-tokens ({}) must be below the context of {} tokens",
         settings.prompt_tokens, settings.reply_tokens, info.max_context);
  }

  const std::array workloads{Workload{"prefill", 1, settings.prompt_tokens, 1},
                             Workload{"decode", 1, 1, settings.reply_tokens},
                             Workload{"batched_decode", settings.streams, 1, settings.reply_tokens}};
  measure_speed(*engine, {"warm-up", 1, 1, 1});
  wait_until_loaded(*engine);
  JsonWriter results;
  results.member("model", settings.name).member("weights", info.weight_format).member("device", info.device);
  results.member("numerics", name_of(info.placement.numerics));
  if (!settings.json) fmt::print("{:<16}{:>8}{:>8}{:>12}\n", "work", "streams", "tokens", "tokens/s");
  Speed decode;
  for (const Workload& workload : workloads) {
    const Speed best = best_speed(*engine, workload, settings.runs);
    if (workload.name == "decode") decode = best;
    results.key(workload.name).object([&] {
      results.member("streams", workload.streams).member("tokens", workload.computed_tokens());
      results.member("tokens_per_second", best.tokens_per_second);
      if (best.idle_share) results.member("idle_share", *best.idle_share);
      if (best.gpu_expert_share) results.member("gpu_expert_share", *best.gpu_expert_share);
    });
    if (settings.json) continue;
    fmt::print("{:<16}{:>8}{:>8}{:>12.1f}\n", workload.name, workload.streams, workload.computed_tokens(),
               best.tokens_per_second);
  }
  const bool is_on_one_gpu = info.placement.parts.size() == 1 && !info.placement.parts.front().gpu_expert_bytes;
  if (const std::optional<DeviceUsage> usage = engine->stats().device; usage && is_on_one_gpu) {
    engine.reset();  // Its cache leaves no room to measure in.
    const double bandwidth = measure_bandwidth(info.placement.device, info.placement.parts.front().most_gpu_bytes);
    // A token also reads the keys and values before it: on average, those of half the reply.
    const std::uint64_t token_bytes = usage->token_weight_bytes + (info.bytes_per_token * settings.reply_tokens / 2);
    const double reached = decode.tokens_per_second * static_cast<double>(token_bytes);
    results.key("bandwidth").object([&] {
      results.member("bytes_per_second", std::llround(bandwidth))
          .member("decode_bytes_per_second", std::llround(reached));
      results.member("decode_share", static_cast<float>(reached / bandwidth));
    });
    if (!settings.json) {
      fmt::print("decoding reads {:.3g} GB/s: {:.0f}% of the device's measured bandwidth of {:.3g} GB/s\n",
                 reached / 1e9, 100 * reached / bandwidth, bandwidth / 1e9);
    }
  }
  if (decode.idle_share && !settings.json) {
    fmt::print("the GPU is idle between decode steps for {:.1f}% of the time\n", 100 * *decode.idle_share);
  }
  if (settings.json) fmt::print("{{{}}}\n", results.text());
}

}  // namespace quire::cli
