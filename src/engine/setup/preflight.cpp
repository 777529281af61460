#include "engine/setup/preflight.h"

#include <optional>
#include <utility>

#include "engine/setup/devices.h"
#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"
#include "formats/weight_files.h"
#include "models/gguf/projector.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

ModelSummary summarize(const StoredModel& stored) {
  return {stored.model().family, std::string(name_of(stored.count({}).format))};
}

ModelSummary inspect_gguf(const gguf::Files& files) {
  ModelSummary summary = summarize(StoredModel(files));
  Tokenizer::from_gguf(files.metadata());
  return summary;
}

void check_download(const Outline& outline, const EngineOptions& options, Intent intent) {
  const auto* config = std::get_if<std::filesystem::path>(&outline);
  if (config != nullptr) Tokenizer::load_folder(config->parent_path());
  const StoredModel stored = StoredModel::from_outline(outline, options);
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
  place(options, [&](const Placement& placement) {
    const Room room =
        Room::on(*open_backend(placement, {weights->program, weights->catalog, settings.layout}, threads));
    if (config == nullptr || !room.can_hold(weights->bytes / 2))
      stored.require_room(settings.load, weights->bytes, room);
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
