#include "cli/load.h"

#include "base/log.h"
#include "base/system.h"
#include "base/units.h"
#include "cli/placement_report.h"
#include "cli/progress.h"
#include "engine/setup/devices.h"
#include "engine/setup/preflight.h"
#include "engine/setup/stored_model.h"
#include "text/template_files.h"

namespace quire::cli {
namespace {

std::filesystem::path fetch_with_progress(const ModelSettings& model, FetchHooks hooks) {
  ProgressBar bar;
  hooks.on_progress = [&bar](const DownloadProgress& progress) { bar.update(progress); };
  if (uses_draft_model(model.engine)) fetch_model(*model.engine.draft_model, {.on_progress = hooks.on_progress});
  return fetch_model(full_name(model), hooks);
}

[[noreturn]] void fail_for_want_of_template() {
  fail(ErrorKind::bad_setting,
       "the model has no chat template; give one with --chat-template FILE, or use generate --raw");
}

void check_own_templates(const Outline& outline, TemplateUse use) {
  if (std::holds_alternative<SafetensorsHeaders>(outline)) return;  // Its folder has been seen.
  const auto* headers = std::get_if<GgufHeaders>(&outline);
  const ModelTemplates templates = headers != nullptr
                                       ? templates_in(headers->model.metadata())
                                       : templates_in(std::get<std::filesystem::path>(outline).parent_path());
  if (templates.empty() && use == TemplateUse::required) fail_for_want_of_template();
}

}  // namespace

std::string full_name(const ModelSettings& model) {
  return model.revision ? at_revision(model.name, *model.revision) : model.name;
}

std::filesystem::path fetch(const ModelSettings& model) {
  return fetch_with_progress(model, preflight_hooks(model.engine, Intent::run));
}

std::unique_ptr<ChatModel> load(const ChatModelSettings& settings, TemplateUse use) {
  FetchHooks hooks = preflight_hooks(settings.engine, Intent::run);
  if (use != TemplateUse::none && !settings.chat.file && !settings.chat.source) {
    hooks.check_download = [use, check_engine = hooks.check_download](const Outline& outline) {
      check_engine(outline);
      check_own_templates(outline, use);
    };
  }
  const std::filesystem::path path = fetch_with_progress(settings, std::move(hooks));
  ChatFormat format = use == TemplateUse::none ? ChatFormat() : ChatFormat::load(path, settings.chat);
  if (use == TemplateUse::required && !format.chat_template) {
    require_generation(StoredModel::from_outline(path, {}).model().task(), settings);
    fail_for_want_of_template();
  }
  return std::make_unique<ChatModel>(path, settings.engine, std::move(format), settings.sampling, settings.images);
}

void pull(const ModelSettings& model) {
  fmt::print("{}\n", fetch_with_progress(model, preflight_hooks(model.engine, Intent::keep)).string());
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

void require_generation(Task task, const ModelSettings& model) {
  if (task == Task::generate) return;
  fail(ErrorKind::bad_setting,
       "{} {}, and does not generate text; use it with `quire serve` or `quire generate --input`", model.name,
       task == Task::embed ? "embeds" : "reranks");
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
  if (options.max_kv_size && !info.pooling) {
    log::info("the model sees only a sequence's first {} tokens and its latest {}; it forgets those between",
              options.keep, *options.max_kv_size - options.keep);
  }
}

}  // namespace quire::cli
