#include "server/metrics.h"

#include <limits>
#include <map>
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

  Counters& counters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Counters& requests = counters("quire_http_requests_total", "HTTP requests that have ended, by route and status.");
  Counters& finishes = counters("vllm:request_success_total", "Sequences that were read to their end, by reason.");
  Counters& misses = counters("quire_cache_misses_total", "Requests that missed the cache, by reason.");
  Counters& missed_tokens = counters("quire_cache_missed_tokens_total", "The prompt tokens that those computed.");
  std::mutex mutex;
  std::map<std::string, Histogram> first_tokens;  ///< By model.
};

namespace {

/// The metrics of one scrape.
class Exposition {
 public:
  explicit Exposition(std::vector<prometheus::MetricFamily> families) : families_(std::move(families)) {}

  /// Labels the values that follow.
  void set_model(std::string name) { model_name_ = std::move(name); }

  /// Another model may have added it already.
  void add_family(std::string_view name, const char* help) {
    add_family(name, help, name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge);
  }

  /// To the latest family.
  void add_value(auto value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    labels.insert(labels.begin(), {"model_name", model_name_});
    prometheus::ClientMetric metric{.label = std::move(labels)};
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
    families_[latest_].metric.push_back(std::move(metric));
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
    add_family(name, help, prometheus::MetricType::Histogram);
    families_[latest_].metric.push_back(std::move(metric));
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void add_family(std::string_view name, const char* help, prometheus::MetricType type) {
    latest_ = std::ranges::find(families_, name, &prometheus::MetricFamily::name) - families_.begin();
    if (latest_ == families_.size()) families_.push_back({std::string(name), help, type});
  }

  std::string model_name_;
  std::size_t latest_ = 0;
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
  out.add("quire_cache_cached_bytes", stats.cached_bytes, "Kept for reuse.");
  out.add("quire_cache_pinned_bytes", stats.pinned_bytes, "Those of them that pins keep from eviction.");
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

void add_model_metrics(const ChatModel& model, std::size_t waiting_to_decode, Exposition& out) {
  const EngineStats stats = model.engine.stats();
  const media::ImageStats images = model.images.stats();
  add_engine_metrics(stats, out);
  add_cache_metrics(stats, out);
  add_placement_metrics(model.engine.info().placement, stats, out);
  out.add("quire_encoded_views_total", stats.encoded_tiles, "Tiles and whole images run through the encoder.");
  out.add("quire_decoded_images_total", images.decoded, "Images decoded and scaled.");
  out.add("quire_image_used_bytes", images.used_bytes, "Held for decoding, and for the pixels of open requests.");
  out.add("quire_image_cached_bytes", images.remembered_bytes, "Pixels kept for reuse.");
  out.add("quire_image_requests_waiting", images.waiting + waiting_to_decode,
          "Requests that wait for memory for their images.");
  out.add_histogram("vllm:inter_token_latency_seconds", stats.token_gaps, "Between the tokens of a sequence.");
  out.add_histogram("vllm:request_queue_time_seconds", stats.queueing, "Before a sequence's first step.");
}

}  // namespace

Metrics::Metrics() : parts_(std::make_unique<Parts>()) {}

Metrics::~Metrics() = default;

void Metrics::count_request(const std::string& model, std::string_view route, int status) {
  parts_->requests.Add({{"model_name", model}, {"route", std::string(route)}, {"status", std::to_string(status)}})
      .Increment();
}

void Metrics::count_first_token(const std::string& model, Duration wait) {
  const std::lock_guard lock(parts_->mutex);
  parts_->first_tokens[model].add(wait);
}

void Metrics::count_miss(const std::string& model, const CacheMiss& miss) {
  const prometheus::Labels labels{{"model_name", model}, {"reason", std::string(miss.reason_name())}};
  parts_->misses.Add(labels).Increment();
  parts_->missed_tokens.Add(labels).Increment(miss.missed_tokens);
}

void Metrics::count_finish(const std::string& model, std::string_view reason) {
  parts_->finishes.Add({{"model_name", model}, {"finished_reason", std::string(reason)}}).Increment();
}

std::string Metrics::render(Pipeline& pipeline) const {
  Exposition out(parts_->registry.Collect());
  std::size_t waiting_to_decode = pipeline.workers[Pool::decoding].waiting();
  for (const auto& loaded : pipeline.models.observe()) {
    out.set_model(loaded->model_name());
    const bool sees = loaded->model().engine.info().vision.has_value();
    add_model_metrics(loaded->model(), sees ? std::exchange(waiting_to_decode, 0) : 0, out);
  }

  // Those of the whole process.
  out.set_model(pipeline.models.first_name());
  out.add("quire_buffered_bytes", pipeline.memory.used_bytes(),
          "What open requests are charged against --max-buffered.");
  out.add("quire_requests_waiting_for_workers", pipeline.workers[Pool::compute].waiting(),
          "Requests that wait to be parsed.");
  out.add("quire_log_dropped_lines_total", log::dropped_lines(), "Lines of the log that nothing read in time.");

  const std::vector<ModelStatus> models = pipeline.models.list();
  const std::lock_guard lock(parts_->mutex);
  for (const ModelStatus& model : models) {
    out.set_model(model.name);
    out.add("quire_model_loaded", model.is_loaded, "1 while the model is loaded.");
    out.add("quire_model_loads_total", model.loads, "Times that it has been loaded.");
    out.add("quire_model_failed_loads_total", model.failed_loads, "Times that it could not be.");
    out.add_histogram("vllm:time_to_first_token_seconds", parts_->first_tokens[model.name],
                      "From a request's head to its first token.");
  }
  return out.text();
}

}  // namespace quire
