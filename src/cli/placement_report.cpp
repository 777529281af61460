#include "cli/placement_report.h"

#include <cstdint>

#include <fmt/format.h>

#include "base/units.h"

namespace quire::cli {
namespace {

std::string_view layers_of(const Placement& placement, const Placement::Part& part) {
  if (placement.parts.size() == 1) return "all layers";
  if (&part == &placement.parts.front()) return "the first layers";
  return &part == &placement.parts.back() ? "the last layers" : "the next layers";
}

std::string off_gpu(const BytesByPlace& weights) {
  if (weights.file == 0) return format_size(weights.host) + " in memory";
  return fmt::format("{} in memory and {} read from the file as needed", format_size(weights.host),
                     format_size(weights.file));
}

std::string describe_part(const Placement::Part& part) {
  const std::string rest =
      fmt::format("{} of cache, {} for steps", format_size(part.pool_bytes), format_size(part.step_bytes));
  if (!part.is_on_gpu()) return fmt::format("weights: {}; {}", off_gpu(part.weights), rest);
  if (!part.gpu_expert_bytes) return fmt::format("{} of weights, {}", format_size(part.weights.gpu), rest);
  return fmt::format("{} of dense weights, {} of the most used experts, {}",
                     format_size(part.weights.gpu - *part.gpu_expert_bytes), format_size(*part.gpu_expert_bytes), rest);
}

std::string tokens_a_second(const DecodeSpeed& speed) {
  const double tokens = speed.tokens_per_second().value_or(0);
  return fmt::format("{:.{}f} tokens/s", tokens, tokens < 1 ? 3 : tokens < 100 ? 1 : 0);
}

/// A disk can be measured only on a file that is there, so an ordinary SSD stands in for it.
std::string describe_unknown_speed(DecodeSpeed speed) {
  for (DecodeSpeed::Read& read : speed.reads) read.bytes_per_second = read.bytes_per_second.value_or(2e9);
  return fmt::format("unknown without the weights, but {} if the disk reads 2 GB/s", tokens_a_second(speed));
}

std::string describe_speed(const DecodeSpeed& speed) {
  std::vector<std::string> reads;
  reads.reserve(speed.reads.size());
  for (const auto& [place, bytes, rate] : speed.reads) {
    reads.push_back(fmt::format("{} from {} at {}", format_size(bytes), place,
                                rate ? fmt::format("{:.2f} GB/s", *rate / 1e9) : "an unknown speed"));
  }
  return fmt::format(
      "{}; a token reads {}",
      speed.tokens_per_second() ? "the bandwidths allow " + tokens_a_second(speed) : describe_unknown_speed(speed),
      fmt::join(reads, ", "));
}

void write_weights(const BytesByPlace& weights, JsonWriter& json) {
  json.member("gpu_weight_bytes", weights.gpu).member("host_weight_bytes", weights.host);
  json.member("file_weight_bytes", weights.file);
}

}  // namespace

std::vector<ReportLine> report_placement(const Placement& placement, const DecodeSpeed& speed) {
  std::vector<ReportLine> lines;
  for (const Placement::Part& part : placement.parts) {
    lines.push_back({name_of(part.device), fmt::format("{}; {}", layers_of(placement, part), describe_part(part))});
    if (part.gpu_expert_bytes) lines.push_back({"cpu", "those layers' other experts; " + off_gpu(part.weights)});
  }
  if (placement.host_cache_bytes > 0) {
    lines.push_back({"host cache", fmt::format("up to {} of memory, for what the cache evicts",
                                               format_size(placement.host_cache_bytes))});
  }
  if (!speed.reads.empty()) lines.push_back({"decode", describe_speed(speed)});
  return lines;
}

std::vector<std::string> placement_warnings(const Placement& placement, const EngineOptions& options) {
  std::vector<std::string> warnings;
  if (options.gpu_memory && options.device.kind == DeviceChoice::Kind::cpu) {
    warnings.emplace_back(
        "--gpu-memory has no effect, since the device is the CPU; add --device cuda or --device vulkan");
  }
  for (const auto& [gpu, bytes] : placement.too_small) {
    warnings.push_back(
        fmt::format("{} is not used: {} {} has no room for a layer with its cache and buffers", name_of(gpu.choice),
                    bytes == options.gpu_memory ? "--gpu-memory" : "its free memory of", format_size(bytes)));
  }
  const bool is_cut_for_cpu = placement.parts.size() > 1 && !placement.parts.back().is_on_gpu();
  if (is_cut_for_cpu && placement.numerics == Numerics::native &&
      placement.parts.front().most_gpu_bytes != options.gpu_memory) {
    warnings.emplace_back(
        "free memory has decided which layers the CPU runs, and with native numerics replies depend on that; set "
        "--gpu-memory below what is free to get the same ones at every start");
  }
  if (placement.token_reads().file == 0) return warnings;
  if (!options.weight_memory) {
    warnings.push_back(fmt::format("{} of the weights do not fit in memory, so replies wait for the disk; {}",
                                   format_size(placement.weights().file),
                                   options.cache_memory || options.max_context
                                       ? "lower --cache-memory or --max-context, or see `quire plan MODEL --all`"
                                       : "`quire plan MODEL --all` shows what fits"));
  }
  if (options.quantize != Quantize::as_stored) {
    warnings.emplace_back(
        "with --quantize, weights are quantized again each time they are read from the file; that is exact but slow, "
        "so prefer a file that is quantized already");
  }
  return warnings;
}

void write_placement(const Placement& placement, JsonWriter& json) {
  write_weights(placement.weights(), json);
  json.member("host_cache_bytes", placement.host_cache_bytes);
  json.key("placement").array([&] {
    for (const Placement::Part& part : placement.parts) {
      json.object([&] {
        json.member("device", name_of(part.device));
        write_weights(part.weights, json);
        json.member("gpu_expert_bytes", part.gpu_expert_bytes);
        json.member("cache_bytes", part.pool_bytes).member("step_bytes", part.step_bytes);
      });
    }
  });
}

void write_speed(const DecodeSpeed& speed, JsonWriter& json) {
  json.key("decode").object([&] {
    json.member("tokens_per_second", std::optional<float>(speed.tokens_per_second()));
    json.key("reads").array([&] {
      for (const DecodeSpeed::Read& read : speed.reads) {
        json.object([&] {
          json.member("from", read.place).member("bytes", read.bytes);
          json.member("bytes_per_second", std::optional<std::int64_t>(read.bytes_per_second));
        });
      }
    });
  });
}

}  // namespace quire::cli
