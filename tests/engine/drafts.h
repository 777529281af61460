// What the tests of draft models and MTP layers share.

#pragma once

#include <nlohmann/json.hpp>

#include "base/system.h"
#include "engine/engine_core.h"
#include "engine/harness.h"
#include "engine/setup/backends.h"
#include "formats/json.h"

namespace quire::testing {

/// A tiny model with the MTP layer of tests/fixtures/mtp, as a second shard.
class ModelWithMtp {
 public:
  explicit ModelWithMtp(const std::string& name) {
    std::filesystem::copy(tiny_model(name), path());
    std::filesystem::rename(path() / "model.safetensors", path() / "model-00001-of-00002.safetensors");
    std::filesystem::copy(fixture("mtp/" + name + ".safetensors"), path() / "model-00002-of-00002.safetensors");
  }

  const std::filesystem::path& path() const { return folder_.path(); }

 private:
  ScratchFolder folder_;
};

/// Each step tries so many draft tokens, although no draft of a tiny model would pay.
inline std::vector<EngineRequest> with_forced_drafts(std::vector<EngineRequest> requests, int count = 3) {
  for (EngineRequest& request : requests) request.forced_drafts = count;
  return requests;
}

/// An engine without a thread, whose backend a test can read between steps.
class SteppedEngine {
 public:
  SteppedEngine(const std::filesystem::path& path, const EngineOptions& options)
      : stored_(StoredModel::open(path, options)), memory_(options, available_memory()) {
    const Settings alone = settle(options, stored_.model());
    const std::optional<DraftedModel> drafted = DraftedModel::choose(stored_, alone, options);
    open_devices(stored_.count(alone.load), alone, drafted, options, memory_, threads, [&](OpenedModel opened) {
      Settings& settings = opened.settings;
      settle_context(settings, options);
      settings.limits.steps_in_flight = opened.backend->steps_in_flight();
      info_ = {.max_context = settings.max_context, .drafts = settings.load.drafts};
      LoadedModel loaded = stored_.load(*opened.backend, settings.load);
      core_.emplace(std::move(opened.backend), std::move(loaded), settings,
                    EngineCore::Services{threads, status_, system_clock()});
    });
  }

  /// Runs a greedy request up to its first token, and has `drafts` tokens drawn after that. Gives the logits of the
  /// last pass, and then ends the request.
  std::vector<float> last_logits(const std::vector<TokenId>& prompt, int drafts) {
    EngineRequest given{.prompt = prompt, .sampling = {.temperature = 0}, .max_tokens = drafts + 2};
    given.forced_drafts = drafts;
    auto request = std::make_unique<Request>(given, info_);
    request->channel = std::make_shared<Channel>([] {}, [] {});
    EngineStatus::Load load;
    load.add(static_cast<int>(prompt.size()));
    status_.admit(load);
    core_->add(std::move(request));

    const std::uint64_t before = stats().generated_tokens;
    while (stats().generated_tokens == before) core_->step(std::chrono::seconds(1));
    std::vector<float> logits = core_->backend().read_logits();
    core_->end_all(FinishReason::cancelled);
    core_->step({});
    return logits;
  }

  EngineStats stats() const { return status_.stats(); }

  ThreadPool threads{2};

 private:
  StoredModel stored_;
  MemoryManager memory_;
  EngineStatus status_{8};
  EngineInfo info_;
  std::optional<EngineCore> core_;
};

/// The largest error of a logit, for the first and the second draft token of each case that tests/fixtures/mtp has.
inline double worst_mtp_error(const std::filesystem::path& model, const std::string& name, EngineOptions options) {
  options.prefix_cache = false;
  options.max_context = 128;
  options.cache_memory = 4 << 20;
  SteppedEngine engine(model, options);
  double worst = 0;
  for (const Json& one : read_json_file(fixture("mtp/" + name + ".json"))) {
    for (int drafts = 1; drafts <= 2; ++drafts) {
      const std::vector<double> expected = one["logits"][drafts - 1];
      const std::vector<float> logits = engine.last_logits(one["prompt"], drafts);
      for (std::size_t at = 0; at < expected.size(); ++at)
        worst = std::max(worst, std::abs(logits.at(at) - expected[at]));
    }
  }
  fmt::print("{}: worst error of an MTP logit {:.4f}\n", name, worst);
  return worst;
}

/// Logits are a few units wide, and keys and values have 16 bits.
inline constexpr double kMtpTolerance = 0.03;

}  // namespace quire::testing
