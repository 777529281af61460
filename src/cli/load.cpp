#include "cli/load.h"

#include "base/log.h"
#include "base/system.h"
#include "base/units.h"
#include "cli/placement_report.h"
#include "cli/progress.h"
#include "engine/setup/devices.h"
#include "engine/setup/preflight.h"
#include "engine/setup/stored_model.h"

namespace quire::cli {
namespace {

/// The bar goes with the last copy.
OnProgress show_progress() {
  return [bar = std::make_shared<ProgressBar>()](const DownloadProgress& progress) { bar->update(progress); };
}

}  // namespace

std::filesystem::path fetch(const ModelSettings& model) {
  return fetch_with_draft(model, preflight_hooks(model.engine, Intent::run), show_progress());
}

std::unique_ptr<ChatModel> load(const ChatModelSettings& settings, TemplateUse use) {
  return load_chat_model(settings, use, show_progress());
}

std::unique_ptr<ModelRegistry> load_all(const ServedModels& settings) {
  return open_models(settings, show_progress(), [](const ChatModelSettings& own, const ChatModel& model) {
    describe(own, model.engine.info());
    if (model.engine.info().task() == Task::generate && !model.prompt_builder.chat_template()) {
      log::warning("the model has no chat template, so chats need --chat-template FILE");
    }
  });
}

void pull(const ModelSettings& model) {
  fmt::print("{}\n", fetch_with_draft(model, preflight_hooks(model.engine, Intent::keep), show_progress()).string());
}

void list_devices() {
  fmt::print("{:<10}{} usable cores, {} free\n", "cpu", usable_cores(), format_size(available_memory()));
  for (const DeviceChoice::Kind kind : {DeviceChoice::Kind::cuda, DeviceChoice::Kind::vulkan}) {
    try {
      for (const Gpu& gpu : list_gpus(kind)) {
        fmt::print("{:<10}{}, {}, {}{}\n", name_of(gpu.choice), gpu.name, gpu.kind, format_size(gpu.memory_bytes),
                   gpu.lacks.empty() ? "" : "; it cannot be used, as it lacks " + gpu.lacks);
      }
    } catch (const Error& error) {
      log::info("{}", error.what());
    }
  }
}

void warn_of_placement(const ModelSettings& model, const EngineInfo& info) {
  for (const std::string& warning : placement_warnings(info.placement, model.engine)) log::warning("{}", warning);
}

void describe(const ModelSettings& model, const EngineInfo& info) {
  const EngineOptions& options = model.engine;
  log::info("model {}: {}, {} weights, on {}", model.name, info.family, info.weight_format, info.device);
  if (info.pooling) {
    log::info(
        "it {}, for texts of up to {} tokens",
        info.task() == Task::embed ? fmt::format("gives embeddings of {} dimensions", info.dimensions()) : "reranks",
        info.max_context);
  }
  for (const AdapterInfo& adapter : info.adapters) {
    log::info("LoRA adapter {}", adapter.name.empty() ? "for requests that name none" : adapter.name);
  }
  if (info.is_text_encoder) {
    log::info("memory: {} of weights, and no cache", format_size(info.weight_bytes));
    return warn_of_placement(model, info);
  }
  log::info("memory: {} of weights, and a cache of up to {} at {} a token ({}-bit KV{})",
            format_size(info.weight_bytes), format_size(info.cache_bytes), format_size(info.bytes_per_token),
            options.kv_bits, options.prefix_cache ? "" : ", no prefix reuse");
  for (const auto& [label, text] : report_placement(info.placement, info.decode)) log::info("{}: {}", label, text);
  warn_of_placement(model, info);
  log::info("context: {} tokens, for up to {} sequences at once", info.max_context, info.max_num_seqs);
  if (info.drafts != LoadOptions::Drafts::none) {
    log::info("draft tokens: from {}{}", uses_draft_model(options) ? *options.draft_model : "the model's MTP layer",
              info.lookup_window > 0 ? ", and from prompt lookup" : "");
  }
  if (options.draft_model && !uses_draft_model(options))
    log::warning("--draft-model is used only with --speculate auto");
  if (options.device.kind == DeviceChoice::Kind::cpu) {
    for (const Gpu& gpu : usable_gpus()) {
      log::info("{} ({}) is left idle; --device {} uses it", gpu.name, format_size(gpu.memory_bytes),
                name_of(gpu.choice));
    }
  }
  if (info.placement.device.kind == DeviceChoice::Kind::cuda) {
    log::warning(
        "the CUDA backend has run only in emulation, never on a real GPU; this device passed its self-check, and "
        "`quire verify` checks more");
  }
  const TierOptions& tiers = options.tiers;
  if (!options.prefix_cache && (tiers.cache_dir || tiers.cache_store)) {
    log::warning("with --disable-prefix-cache, nothing is read from or written to --cache-dir or --cache-store");
  } else if (tiers.cache_dir) {
    log::info("disk: a cache{} in {}", tiers.cache_dir_size > 0 ? " of up to " + format_size(tiers.cache_dir_size) : "",
              *tiers.cache_dir);
  }
  if (const KvBound bound = info.bound; bound.most_kept > 0) {
    log::info(
        "the model sees {} tokens of a sequence: up to {} of its system prompt, and the latest; it forgets those "
        "between",
        bound.size, bound.most_kept);
  } else if (bound.limited()) {
    log::info("the model sees only a sequence's first {} tokens and its latest {}; it forgets those between",
              bound.keep, bound.size - bound.keep);
  }
}

}  // namespace quire::cli
