#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "engine/setup/devices.h"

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

float tokens_per_second(Engine& engine, const Workload& workload) {
  std::vector<EngineRequest> requests = make_requests(workload, engine.info().vocabulary_size);
  const Duration start = system_clock().elapsed();
  // Read in turn, since a stream that is left unread is stalled.
  for (std::vector<Stream> open = engine.submit(std::move(requests)); !open.empty();) {
    std::vector<Stream> still_open;
    for (Stream& stream : open) {
      const std::optional<FinishReason> finish = stream.wait().finish;
      finish ? require_success(*finish) : still_open.push_back(std::move(stream));
    }
    open = std::move(still_open);
  }
  return static_cast<float>(workload.computed_tokens() / to_seconds(system_clock().elapsed() - start));
}

}  // namespace

void bench(BenchSettings settings) {
  settings.engine.prefix_cache = false;        // Or every run after the first would measure the cache.
  settings.engine.speculate = Speculate::off;  // Replies to random tokens repeat themselves.
  const std::filesystem::path path = fetch(settings);
  const DeviceChoice& device = settings.engine.device;
  const double bandwidth = device.kind == DeviceChoice::Kind::vulkan ? measure_vulkan_bandwidth({device.number}) : 0;
  Engine engine(path, settings.engine);
  const EngineInfo& info = engine.info();
  describe(settings, info);
  if (std::max(settings.prompt_tokens, settings.reply_tokens) >= info.max_context) {
    fail(ErrorKind::bad_setting, "--prompt-tokens ({}) and --reply-tokens ({}) must be below the context of {} tokens",
         settings.prompt_tokens, settings.reply_tokens, info.max_context);
  }

  const std::array workloads{Workload{"prefill", 1, settings.prompt_tokens, 1},
                             Workload{"decode", 1, 1, settings.reply_tokens},
                             Workload{"batched_decode", settings.streams, 1, settings.reply_tokens}};
  tokens_per_second(engine, {"warm-up", 1, 1, 1});
  JsonWriter results;
  results.member("model", settings.name).member("weights", info.weight_format).member("device", info.device);
  if (!settings.json) fmt::print("{:<16}{:>8}{:>8}{:>12}\n", "work", "streams", "tokens", "tokens/s");
  float decode_rate = 0;
  for (const Workload& workload : workloads) {
    float best = 0;
    for (int run = 0; run < settings.runs; ++run) best = std::max(best, tokens_per_second(engine, workload));
    if (workload.name == "decode") decode_rate = best;
    results.key(workload.name).object([&] {
      results.member("streams", workload.streams).member("tokens", workload.computed_tokens());
      results.member("tokens_per_second", best);
    });
    if (settings.json) continue;
    fmt::print("{:<16}{:>8}{:>8}{:>12.1f}\n", workload.name, workload.streams, workload.computed_tokens(), best);
  }
  if (const std::optional<DeviceUsage> usage = engine.stats().device) {
    // A token also reads the keys and values before it: on average, those of half the reply.
    const std::uint64_t token_bytes = usage->token_weight_bytes + (info.bytes_per_token * settings.reply_tokens / 2);
    const double reached = decode_rate * static_cast<double>(token_bytes);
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
  if (settings.json) fmt::print("{{{}}}\n", results.text());
}

}  // namespace quire::cli
