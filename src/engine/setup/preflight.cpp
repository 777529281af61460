#include "engine/setup/preflight.h"

#include <optional>
#include <utility>

#include "base/log.h"
#include "base/system.h"
#include "base/units.h"
#include "engine/setup/backends.h"
#include "formats/weight_files.h"
#include "models/gguf/projector.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

ModelSummary summarize(const StoredModel& stored) {
  const Model& model = stored.model();
  const WeightCount weights = stored.count({});
  return {.family = model.family,
          .weight_format = std::string(name_of(weights.format)),
          .task = model.task(),
          .is_text_encoder = model.is_text_encoder,
          .sees_images = weights.vision.has_value(),
          .context = usual_context(model),
          .dimensions = model.pooling ? weights.program.buffers[weights.program.logits.value()].width : 0,
          .weight_bytes = weights.bytes};
}

ModelSummary inspect_gguf(const gguf::Files& files) {
  ModelSummary summary = summarize(StoredModel(files));
  Tokenizer::from_gguf(files.metadata());
  return summary;
}

void check_download(const Outline& outline, const EngineOptions& given, Intent intent) {
  const auto* config = std::get_if<std::filesystem::path>(&outline);
  if (config != nullptr) Tokenizer::load_folder(config->parent_path());
  const StoredModel stored = StoredModel::from_outline(outline, given);
  const EngineOptions options = fit_options(given, stored.model());
  const Settings settings = intent == Intent::run ? settle(options, stored.model()) : Settings();
  // With only a config, the tensors are assumed. They may really have other forms, and be of half the size.
  std::optional<WeightCount> weights;
  try {
    weights = stored.count(settings.load);
  } catch (const Error&) {
    if (config == nullptr) throw;
  }
  if (!weights || intent != Intent::run) return;

  ThreadPool threads(settings.threads);
  MemoryManager memory(options, available_memory());
  // A config does not tell whether there is an MTP layer.
  const auto drafted = config == nullptr ? DraftedModel::choose(stored, settings, options) : std::nullopt;
  open_devices(*weights, settings, drafted, options, memory, threads, [&](OpenedModel opened) {
    if (config != nullptr) {
      for (Placement::Part& part : opened.placement.parts) part.unstreamable_bytes = 0;  // Only the headers can tell.
    }
    memory.reserve(opened.placement);
    settle_context(opened.settings, options);
    if (config != nullptr || opened.placement.token_reads().file == 0) return;
    log::warning("once the weights have downloaded, {} of their {} will be read from the disk as they are needed",
                 format_size(opened.placement.weights().file), format_size(weights->bytes));
  });
}

}  // namespace

FetchHooks preflight_hooks(const EngineOptions& options, Intent intent) {
  FetchHooks hooks{.config_companions = {kQuantizationFiles.begin(), kQuantizationFiles.end()}};
  hooks.check_config = [](const std::filesystem::path& config) { StoredModel::from_outline(config, {}); };
  hooks.check_gguf = [&options](const gguf::Files& files) {
    inspect_gguf(files);
    if (!options.mmproj) return;
    const gguf::Files projector(*options.mmproj);
    StoredModel(files, &projector).count({});
  };
  hooks.check_download = [&options, intent](const Outline& outline) { check_download(outline, options, intent); };
  if (options.find_mmproj && !options.mmproj) {
    hooks.takes_projector = gguf::takes_projector;
    hooks.check_projector = [](const gguf::Files& model, const gguf::Files& projector) {
      StoredModel(model, &projector).count({});
    };
  }
  return hooks;
}

ModelSummary inspect_model(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) return inspect_gguf(gguf::Files(path, gguf::Files::Extent::headers));
  SafetensorsHeaders headers{path, WeightFiles(path).tensors()};
  for (auto& [name, stored] : headers.tensors) stored.tensor.bytes = {};
  const Outline outline = std::move(headers);
  ModelSummary summary = summarize(StoredModel::from_outline(outline, {}));
  Tokenizer::load_folder(path);
  return summary;
}

}  // namespace quire
