// The caches of the loaded models.

#include <span>

#include "dialects/resources/resources.h"

namespace quire::resources {
namespace {

struct ModelStats : EngineStats {
  std::string name;
  std::size_t weight_bytes = 0;
  std::size_t bytes_per_token = 0;
};

void describe_weights(std::span<const ModelStats> models, JsonWriter& json) {
  const auto add = [&](std::string_view name, auto WeightUsage::* count) {
    std::uint64_t total = 0;
    for (const ModelStats& model : models) total += model.weights.*count;
    json.member(name, total);
  };
  add("gpu_weight_bytes", &WeightUsage::gpu_bytes);
  add("host_weight_bytes", &WeightUsage::host_bytes);
  add("loading_weight_bytes", &WeightUsage::loading_bytes);
  add("read_weight_bytes", &WeightUsage::read_bytes);
  add("uploaded_weight_bytes", &WeightUsage::upload_bytes);
  add("gpu_expert_uses", &WeightUsage::gpu_experts);
  add("host_expert_uses", &WeightUsage::host_experts);
  add("file_expert_uses", &WeightUsage::file_experts);
}

void describe_tiers(std::span<const ModelStats> models, JsonWriter& json) {
  std::vector<TierStats> totals;
  for (const ModelStats& model : models) {
    for (const TierStats& tier : model.tiers) {
      const auto found = std::ranges::find(totals, tier.name, &TierStats::name);
      TierStats& total = found != totals.end() ? *found : totals.emplace_back(TierStats{tier.name});
      total.read_bytes += tier.read_bytes;
      total.written_bytes += tier.written_bytes;
      total.failures += tier.failures;
      total.skipped_restores += tier.skipped_restores;
    }
  }
  json.key("tiers").object([&] {
    for (const TierStats& tier : totals) {
      json.key(tier.name).object([&] {
        json.member("read_bytes", tier.read_bytes).member("written_bytes", tier.written_bytes);
        json.member("failures", tier.failures).member("skipped_restores", tier.skipped_restores);
      });
    }
  });
}

/// Their sums.
void describe_stats(std::span<const ModelStats> models, JsonWriter& json) {
  const auto add = [&](std::string_view name, auto count) {
    std::int64_t total = 0;
    for (const ModelStats& model : models) total += static_cast<std::int64_t>(model.*count);
    json.member(name, total);
  };
  add("total_bytes", &ModelStats::total_bytes);
  add("used_bytes", &ModelStats::used_bytes);
  add("cached_bytes", &ModelStats::cached_bytes);
  add("free_bytes", &ModelStats::free_bytes);
  add("checkpoints", &ModelStats::checkpoints);
  add("checkpoint_bytes", &ModelStats::checkpoint_bytes);
  add("pinned_bytes", &ModelStats::pinned_bytes);
  add("draft_bytes", &ModelStats::draft_bytes);
  add("running", &ModelStats::running);
  add("waiting", &ModelStats::waiting);
  add("weight_bytes", &ModelStats::weight_bytes);
  add("steps", &ModelStats::steps);
  add("prompt_tokens", &ModelStats::prompt_tokens);
  add("cached_tokens", &ModelStats::cached_tokens);
  add("computed_tokens", &ModelStats::computed_tokens);
  add("generated_tokens", &ModelStats::generated_tokens);
  add("pauses", &ModelStats::preemptions);
  add("drafted_tokens", &ModelStats::drafted_tokens);
  add("accepted_tokens", &ModelStats::accepted_tokens);
  add("evicted_bytes", &ModelStats::evicted_bytes);
  add("encoded_views", &ModelStats::encoded_tiles);
  add("pending_writes", &ModelStats::pending_writes);
  add("handovers", &ModelStats::handovers);
  add("failed_steps", &ModelStats::failed_steps);
  json.member("bytes_per_token", models.empty() ? 0 : models.front().bytes_per_token);
  describe_weights(models, json);
  describe_tiers(models, json);
}

}  // namespace

Resource get_cache_stats(Pipeline& pipeline, const Call& call) {
  const std::string only = call.model.empty() ? "" : pipeline.models.describe({call.model}).name;
  std::vector<ModelStats> models;
  for (const auto& loaded : pipeline.models.observe()) {
    if (!only.empty() && loaded->model_name() != only) continue;
    const Engine& engine = loaded->model().engine;
    models.push_back({engine.stats(), loaded->model_name(), engine.info().weight_bytes, engine.info().bytes_per_token});
  }
  return json_object([&](JsonWriter& json) {
    describe_stats(models, json);
    if (pipeline.models.size() == 1) return;
    json.key("models").object([&] {
      for (const ModelStats& model : models) json.key(model.name).object([&] { describe_stats({&model, 1}, json); });
    });
  });
}

Resource clear_cache(Pipeline& pipeline, const Call& call) {
  pipeline.history.forget(call.tenant);
  pipeline.pins.drop_all(call.tenant);
  ClearedCache all;
  bool has_reached_tiers = false;
  const auto clear = [&](ChatModel& model) {
    model.images.forget(call.tenant);
    const ClearedCache cleared = model.engine.clear_cache(call.tenant);
    all = {all.freed_bytes + cleared.freed_bytes, all.tiers_cleared && cleared.tiers_cleared};
    has_reached_tiers = has_reached_tiers || !model.engine.info().is_text_encoder;
  };
  for (const auto& loaded : pipeline.models.observe()) clear(loaded->model());

  // Any model that uses the disk or the store deletes the records of all, so one is loaded if need be.
  for (const ModelStatus& model : pipeline.options.has_tiers ? pipeline.models.list() : std::vector<ModelStatus>()) {
    if (has_reached_tiers || !model.card.has_cache()) continue;
    try {
      clear(pipeline.models.acquire({model.name})->wait());
    } catch (const Error&) {
      continue;  // The log says why, and another model may load.
    }
  }
  const auto has_cache = [](const ModelStatus& model) { return model.card.has_cache(); };
  const bool has_missed_tiers =
      pipeline.options.has_tiers && !has_reached_tiers && std::ranges::any_of(pipeline.models.list(), has_cache);
  if (!all.tiers_cleared || has_missed_tiers) {
    return Failure{503,
                   "your cached state is no longer used, but the disk or the store has yet to delete it; send the "
                   "request again until it succeeds",
                   {},
                   "tiers_not_cleared"};
  }
  pipeline.pins.erase_stored(call.tenant);
  return json_object([&](JsonWriter& json) { json.member("freed_bytes", all.freed_bytes); });
}

Resource list_pins(Pipeline& pipeline, const Call& call) {
  return json_object([&](JsonWriter& json) {
    json.member("object", "list").key("data").array([&] {
      for (const PinStatus& pin : pipeline.pins.list(call.tenant)) json.splice(pin.json());
    });
  });
}

Resource delete_pin(Pipeline& pipeline, const Call& call) {
  if (!pipeline.pins.erase(call.tenant, call.argument))
    return Failure{404, "you have no pin with this name", "name", "not_found"};
  return json_object([&](JsonWriter& json) {
    json.member("object", "cache.pin").member("name", call.argument).member("deleted", true);
  });
}

}  // namespace quire::resources
