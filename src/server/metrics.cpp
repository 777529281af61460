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

/// The metrics of one scrape.
class Exposition {
 public:
  Exposition(std::string model_name, std::vector<prometheus::MetricFamily> families)
      : model_name_(std::move(model_name)), families_(std::move(families)) {}

  void add_family(std::string_view name, const char* help) {
    const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    families_.push_back({std::string(name), help, type});
  }

  /// To the latest family.
  void add_value(auto value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    labels.insert(labels.begin(), {"model_name", model_name_});
    prometheus::ClientMetric metric{.label = std::move(labels)};
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    families_.back().metric.push_back(std::move(metric));
  }

  void add(std::string_view name, auto value, const char* help) {
    add_family(name, help);
    add_value(value);
  }

  void add_histogram(const char* name, const Histogram& histogram, const char* help) {
    prometheus::ClientMetric metric{.label = {{"model_name", model_name_}}};
    metric.histogram.sample_sum = histogram.total_seconds;
    for (std::size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
      metric.histogram.sample_count += histogram.counts[bucket];
      const bool is_last = bucket == Histogram::kUpperSeconds.size();
      metric.histogram.bucket.push_back({metric.histogram.sample_count, is_last
                                                                            ? std::numeric_limits<double>::infinity()
                                                                            : Histogram::kUpperSeconds[bucket]});
    }
    families_.push_back({name, help, prometheus::MetricType::Histogram, {metric}});
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::string model_name_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_engine_metrics(const EngineStats& stats, Exposition& out) {
  const double usage = static_cast<double>(stats.used_bytes) / static_cast<double>(stats.total_bytes);
  out.add("vllm:num_requests_running", stats.running, "Sequences that are being computed.");
  out.add("vllm:num_requests_waiting", stats.waiting, "Sequences that are queued or preempted.");
  out.add("vllm:kv_cache_usage_perc", usage, "The share of the pool that requests hold, from 0 to 1.");
  out.add("vllm:prompt_tokens_total", stats.prompt_tokens, "Prompt tokens of sequences that have started.");
  out.add("vllm:generation_tokens_total", stats.generated_tokens, "Tokens generated.");
  out.add("vllm:prefix_cache_queries_total", stats.prompt_tokens, "Prompt tokens looked for in the cache.");
  out.add("vllm:prefix_cache_hits_total", stats.cached_tokens, "Prompt tokens that the cache supplied.");
  out.add("vllm:num_preemptions_total", stats.preemptions, "Times that a sequence was preempted.");
  out.add("quire_computed_tokens_total", stats.computed_tokens, "Tokens run through the model.");
  out.add("quire_steps_total", stats.steps, "Steps of the engine.");
  out.add("quire_failed_steps_total", stats.failed_steps, "Steps whose weights could not be read.");
  out.add("quire_busy_seconds_total", stats.busy_seconds, "Time that the engine has not slept.");
  out.add("quire_model_seconds_total", stats.model_seconds, "The part of it that the model took.");
  out.add("vllm:spec_decode_num_draft_tokens_total", stats.drafted_tokens, "Draft tokens run through the model.");
  out.add("vllm:spec_decode_num_accepted_tokens_total", stats.accepted_tokens, "Those of them that were right.");
}

void add_cache_metrics(const EngineStats& stats, Exposition& out) {
  const auto add_by_tier = [&](std::string_view name, std::uint64_t TierStats::* count, const char* help) {
    if (!stats.tiers.empty()) out.add_family(name, help);
    for (const TierStats& tier : stats.tiers) out.add_value(tier.*count, {{"tier", tier.name}});
  };
  out.add("quire_cache_evicted_bytes_total", stats.evicted_bytes, "Cached state dropped to make room.");
  out.add("quire_cache_capacity_bytes", stats.total_bytes, "The size of the pool.");
  out.add("quire_cache_used_bytes", stats.used_bytes, "Held by requests.");
  out.add("quire_cache_cached_bytes", stats.cached_bytes, "Kept for reuse, and evictable.");
  out.add("quire_cache_free_bytes", stats.free_bytes, "Neither held nor cached.");
  out.add("quire_cache_checkpoint_bytes", stats.checkpoint_bytes,
          "Saved recurrent states, among the cached or used bytes.");
  add_by_tier("quire_tier_read_bytes_total", &TierStats::read_bytes, "Read for restores.");
  add_by_tier("quire_tier_written_bytes_total", &TierStats::written_bytes, "Written behind.");
  add_by_tier("quire_tier_failures_total", &TierStats::failures, "Calls that failed, timed out or met damage.");
  add_by_tier("quire_tier_skipped_restores_total", &TierStats::skipped_restores, "Because computing was quicker.");
  out.add("quire_tier_pending_writes", stats.pending_writes, "Pages and states on their way to the tiers.");
  out.add("quire_handovers", stats.handovers, "Prompts whose state waits for another worker.");
}

void add_placement_metrics(const Placement& placed, const EngineStats& stats, Exposition& out) {
  const auto add_at = [&](const char* place, auto value) { out.add_value(value, {{"place", place}}); };
  out.add_family("quire_device_info", "Where the model runs, and with which numerics.");
  out.add_value(1, {{"device", name_of(placed.device)}, {"numerics", std::string(name_of(placed.numerics))}});
  if (stats.device) {
    out.add("quire_device_bytes", stats.device->bytes, "Of the GPU's memory.");
    out.add("quire_device_objects", stats.device->objects, "Objects of the GPU's driver that exist.");
    out.add("quire_device_created_objects_total", stats.device->created_objects, "Those that have been made.");
    if (const std::optional<double> busy = stats.device->busy_seconds) {
      out.add("quire_device_busy_seconds_total", *busy, "Time that the GPU has spent on steps.");
    }
  }
  out.add_family("quire_weight_bytes", "Weights that are in memory.");
  add_at("gpu", stats.weights.gpu_bytes);
  add_at("host", stats.weights.host_bytes);
  out.add("quire_weight_loading_bytes", stats.weights.loading_bytes, "Weights that have room, and are not there yet.");
  out.add("quire_weight_read_bytes_total", stats.weights.read_bytes, "Read from the model's files.");
  out.add("quire_weight_uploaded_bytes_total", stats.weights.upload_bytes, "Of experts that have been sent to a GPU.");
  out.add_family("quire_expert_uses_total", "Experts that steps have used, by where each was found.");
  add_at("gpu", stats.weights.gpu_experts);
  add_at("host", stats.weights.host_experts);
  add_at("file", stats.weights.file_experts);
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
  Exposition out(parts_->model_name, parts_->registry.Collect());
  add_engine_metrics(stats, out);
  add_cache_metrics(stats, out);
  add_placement_metrics(pipeline.model.engine.info().placement, stats, out);
  out.add("quire_encoded_views_total", stats.encoded_tiles, "Tiles and whole images run through the encoder.");
  out.add("quire_decoded_images_total", images.decoded, "Images decoded and scaled.");
  out.add("quire_image_used_bytes", images.used_bytes, "Held for decoding, and for the pixels of open requests.");
  out.add("quire_image_cached_bytes", images.remembered_bytes, "Pixels kept for reuse.");
  out.add("quire_image_requests_waiting", images.waiting + pipeline.workers[Pool::decoding].waiting(),
          "Requests that wait for memory for their images.");
  out.add("quire_buffered_bytes", pipeline.memory.used_bytes(),
          "What open requests are charged against --max-buffered.");
  out.add("quire_requests_waiting_for_workers", pipeline.workers[Pool::compute].waiting(),
          "Requests that wait to be parsed.");
  out.add("quire_log_dropped_lines_total", log::dropped_lines(), "Lines of the log that nothing read in time.");
  out.add_histogram("vllm:inter_token_latency_seconds", stats.token_gaps, "Between the tokens of a sequence.");
  out.add_histogram("vllm:request_queue_time_seconds", stats.queueing, "Before a sequence's first step.");
  const std::lock_guard lock(parts_->mutex);
  out.add_histogram("vllm:time_to_first_token_seconds", parts_->first_tokens,
                    "From a request's head to its first token.");
  return out.text();
}

}  // namespace quire
