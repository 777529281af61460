#include "server/metrics.h"

#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/log.h"

namespace quire {

struct Metrics::Parts {
  using Counters = prometheus::Family<prometheus::Counter>;

  explicit Parts(std::string name) : model_name(std::move(name)) {}

  Counters& counters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Labels({{"model_name", model_name}}).Register(registry);
  }

  std::string model_name;
  prometheus::Registry registry;
  Counters& requests = counters("quire_http_requests_total", "HTTP requests that have ended, by route and status.");
  Counters& finishes = counters("vllm:request_success_total", "Sequences that were read to their end, by reason.");
  std::mutex mutex;
  Histogram first_tokens;
};

namespace {

prometheus::MetricFamily describe_histogram(const char* name, const char* help, const Histogram& histogram,
                                            const std::string& model_name) {
  prometheus::ClientMetric metric{.label = {{"model_name", model_name}}};
  metric.histogram.sample_sum = histogram.total_seconds;
  for (std::size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
    metric.histogram.sample_count += histogram.counts[bucket];
    const bool is_last = bucket == Histogram::kUpperSeconds.size();
    metric.histogram.bucket.push_back({metric.histogram.sample_count, is_last ? std::numeric_limits<double>::infinity()
                                                                              : Histogram::kUpperSeconds[bucket]});
  }
  return {name, help, prometheus::MetricType::Histogram, {metric}};
}

}  // namespace

Metrics::Metrics(const std::string& model_name) : parts_(std::make_unique<Parts>(model_name)) {}

Metrics::~Metrics() = default;

void Metrics::count_request(std::string_view route, int status) {
  parts_->requests.Add({{"route", std::string(route)}, {"status", std::to_string(status)}}).Increment();
}

void Metrics::count_first_token(Duration wait) {
  const std::lock_guard lock(parts_->mutex);
  parts_->first_tokens.add(wait);
}

void Metrics::count_finish(std::string_view reason) {
  parts_->finishes.Add({{"finished_reason", std::string(reason)}}).Increment();
}

std::string Metrics::render(Pipeline& pipeline) const {
  const EngineStats stats = pipeline.model.engine.stats();
  const media::ImageStats images = pipeline.model.images.stats();
  std::vector<prometheus::MetricFamily> families = parts_->registry.Collect();
  const auto add_family = [&](std::string_view name, const char* help) {
    const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    families.push_back({std::string(name), help, type});
  };
  const auto add_value = [&](auto value) -> prometheus::ClientMetric& {
    prometheus::ClientMetric metric{.label = {{"model_name", parts_->model_name}}};
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    return families.back().metric.emplace_back(std::move(metric));
  };
  const auto add = [&](std::string_view name, auto value, const char* help) {
    add_family(name, help);
    add_value(value);
  };
  const auto add_by_tier = [&](std::string_view name, std::uint64_t TierStats::* count, const char* help) {
    if (!stats.tiers.empty()) add_family(name, help);
    for (const TierStats& tier : stats.tiers) add_value(tier.*count).label.push_back({"tier", tier.name});
  };
  const auto add_at = [&](const char* place, auto value) { add_value(value).label.push_back({"place", place}); };
  const double usage = static_cast<double>(stats.used_bytes) / static_cast<double>(stats.total_bytes);
  add("vllm:num_requests_running", stats.running, "Sequences that are being computed.");
  add("vllm:num_requests_waiting", stats.waiting, "Sequences that are queued or preempted.");
  add("vllm:kv_cache_usage_perc", usage, "The share of the pool that requests hold, from 0 to 1.");
  add("vllm:prompt_tokens_total", stats.prompt_tokens, "Prompt tokens of sequences that have started.");
  add("vllm:generation_tokens_total", stats.generated_tokens, "Tokens generated.");
  add("vllm:prefix_cache_queries_total", stats.prompt_tokens, "Prompt tokens looked for in the cache.");
  add("vllm:prefix_cache_hits_total", stats.cached_tokens, "Prompt tokens that the cache supplied.");
  add("vllm:num_preemptions_total", stats.preemptions, "Times that a sequence was preempted.");
  add("quire_computed_tokens_total", stats.computed_tokens, "Tokens run through the model.");
  add("quire_steps_total", stats.steps, "Steps of the engine.");
  add("quire_failed_steps_total", stats.failed_steps, "Steps whose weights could not be read.");
  add("quire_busy_seconds_total", stats.busy_seconds, "Time that the engine has not slept.");
  add("quire_model_seconds_total", stats.model_seconds, "The part of it that the model took.");
  add("vllm:spec_decode_num_draft_tokens_total", stats.drafted_tokens, "Draft tokens run through the model.");
  add("vllm:spec_decode_num_accepted_tokens_total", stats.accepted_tokens, "Those of them that were right.");
  add("quire_cache_evicted_bytes_total", stats.evicted_bytes, "Cached state dropped to make room.");
  add("quire_cache_capacity_bytes", stats.total_bytes, "The size of the pool.");
  add("quire_cache_used_bytes", stats.used_bytes, "Held by requests.");
  add("quire_cache_cached_bytes", stats.cached_bytes, "Kept for reuse, and evictable.");
  add("quire_cache_free_bytes", stats.free_bytes, "Neither held nor cached.");
  add("quire_cache_checkpoint_bytes", stats.checkpoint_bytes,
      "Saved recurrent states, among the cached or used bytes.");
  add_by_tier("quire_tier_read_bytes_total", &TierStats::read_bytes, "Read for restores.");
  add_by_tier("quire_tier_written_bytes_total", &TierStats::written_bytes, "Written behind.");
  add_by_tier("quire_tier_failures_total", &TierStats::failures, "Calls that failed, timed out or met damage.");
  add_by_tier("quire_tier_skipped_restores_total", &TierStats::skipped_restores, "Because computing was quicker.");
  add("quire_tier_pending_writes", stats.pending_writes, "Pages and states on their way to the tiers.");
  add("quire_handovers", stats.handovers, "Prompts whose state waits for another worker.");
  const Placement& placed = pipeline.model.engine.info().placement;
  add_family("quire_device_info", "Where the model runs, and with which numerics.");
  std::vector<prometheus::ClientMetric::Label>& labels = add_value(1).label;
  labels.insert(labels.end(),
                {{"device", name_of(placed.device)}, {"numerics", std::string(name_of(placed.numerics))}});
  if (stats.device) {
    add("quire_device_bytes", stats.device->bytes, "Of the GPU's memory.");
    add("quire_device_objects", stats.device->objects, "Objects of the GPU's driver that exist.");
    add("quire_device_created_objects_total", stats.device->created_objects, "Those that have been made.");
    if (const std::optional<double> busy = stats.device->busy_seconds) {
      add("quire_device_busy_seconds_total", *busy, "Time that the GPU has spent on steps.");
    }
  }
  add_family("quire_weight_bytes", "Weights that are in memory.");
  add_at("gpu", stats.weights.gpu_bytes);
  add_at("host", stats.weights.host_bytes);
  add("quire_weight_loading_bytes", stats.weights.loading_bytes, "Weights that have room, and are not there yet.");
  add("quire_weight_read_bytes_total", stats.weights.read_bytes, "Read from the model's files.");
  add("quire_weight_uploaded_bytes_total", stats.weights.upload_bytes, "Of experts that have been sent to a GPU.");
  add_family("quire_expert_uses_total", "Experts that steps have used, by where each was found.");
  add_at("gpu", stats.weights.gpu_experts);
  add_at("host", stats.weights.host_experts);
  add_at("file", stats.weights.file_experts);
  add("quire_encoded_views_total", stats.encoded_tiles, "Tiles and whole images run through the encoder.");
  add("quire_decoded_images_total", images.decoded, "Images decoded and scaled.");
  add("quire_image_used_bytes", images.used_bytes, "Held for decoding, and for the pixels of open requests.");
  add("quire_image_cached_bytes", images.remembered_bytes, "Pixels kept for reuse.");
  add("quire_image_requests_waiting", images.waiting + pipeline.workers[Pool::decoding].waiting(),
      "Requests that wait for memory for their images.");
  add("quire_buffered_bytes", pipeline.memory.used_bytes(), "What open requests are charged against --max-buffered.");
  add("quire_requests_waiting_for_workers", pipeline.workers[Pool::compute].waiting(),
      "Requests that wait to be parsed.");
  add("quire_log_dropped_lines_total", log::dropped_lines(), "Lines of the log that nothing read in time.");
  const auto add_histogram = [&](const char* name, const Histogram& histogram, const char* help) {
    families.push_back(describe_histogram(name, help, histogram, parts_->model_name));
  };
  add_histogram("vllm:inter_token_latency_seconds", stats.token_gaps, "Between the tokens of a sequence.");
  add_histogram("vllm:request_queue_time_seconds", stats.queueing, "Before a sequence's first step.");
  const std::lock_guard lock(parts_->mutex);
  add_histogram("vllm:time_to_first_token_seconds", parts_->first_tokens, "From a request's head to its first token.");
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace quire
