#include "engine/setup/stored_model.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/log.h"
#include "formats/generation_config.h"
#include "formats/gguf/names.h"
#include "formats/gguf/projector_file.h"
#include "models/gguf/model.h"
#include "models/gguf/projector.h"
#include "models/quantization_files.h"
#include "models/recipe.h"
#include "models/safetensors_source.h"
#include "models/weights.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

void refuse_mmproj(const fs::path& path, const EngineOptions& options) {
  if (!options.mmproj) return;
  fail(ErrorKind::bad_setting, "--mmproj is for GGUF models, and {} is none; leave the flag out", path.string());
}

/// Only a file of the usual name is taken to have the model's other files beside it.
Model describe_config(const fs::path& config) {
  if (config.filename() != "config.json") return describe_model(Config::read(config));
  Model model = describe_model(Config::read(config), read_preprocessor(config.parent_path()));
  read_quantization_beside(config.parent_path(), model);
  read_pooling_beside(config.parent_path(), model);
  return model;
}

std::vector<Adapter> read_adapters(const EngineOptions& options) {
  std::vector<Adapter> adapters;
  for (const auto& [name, path] : options.adapters) {
    if (std::ranges::count(options.adapters, name, &AdapterOptions::name) > 1) {
      fail(ErrorKind::bad_setting, "--lora gives two adapters {}; write each as NAME=FOLDER, with a name of its own",
           name.empty() ? "no name" : fmt::format("the name '{}'", name));
    }
    adapters.push_back(Adapter::read(path));
  }
  return adapters;
}

}  // namespace

StoredModel::StoredModel(const gguf::Files& files, const gguf::Files* projector) : must_use_all_(true) {
  if (projector == nullptr) {
    model_ = describe_model(gguf::read_config(files));
    tensors_ = std::make_unique<gguf::Tensors>(files);
  } else {
    const gguf::Projector encoder(files, *projector);
    model_ = describe_model(gguf::read_config(files, &encoder), encoder.preprocessor());
    if (!model_.encoder) fail(ErrorKind::bad_file, "{} describes no usable encoder", projector->metadata().source());
    tensors_ = std::make_unique<gguf::Tensors>(files, &encoder);
    if (!encoder.is_in_model_digest()) without_projector_ = std::make_unique<StoredModel>(files);
  }
  std::ranges::move(gguf::unapplied_keys(files, projector), std::back_inserter(model_.unapplied));
}

StoredModel StoredModel::with_projector(const gguf::Files& files, const fs::path& projector,
                                        gguf::Files::Extent extent) {
  const auto opened = std::make_shared<const gguf::Files>(projector, extent);
  StoredModel stored(files, opened.get());
  stored.files_.push_back(opened);
  return stored;
}

StoredModel StoredModel::open_gguf(const fs::path& file, gguf::Files::Extent extent, const EngineOptions& options) {
  const auto files = std::make_shared<const gguf::Files>(file, extent);
  StoredModel stored = options.mmproj ? with_projector(*files, *options.mmproj, extent) : StoredModel(*files);
  const bool looks = options.find_mmproj && !options.mmproj;
  if (const std::optional<fs::path> found = looks ? gguf::projector_beside(file) : std::nullopt) {
    try {
      StoredModel seeing = with_projector(*files, *found, extent);
      seeing.count({});
      stored = std::move(seeing);
      log::info("images go through {}", found->string());
    } catch (const Error& error) {
      stored.count({});  // The fault may be the model's own.
      gguf::warn_of_text_only(error.what());
    }
  }
  stored.files_.push_back(files);
  return stored;
}

StoredModel StoredModel::with_weights(Model model, WeightFiles weights) {
  StoredModel stored(std::move(model));
  const auto files = std::make_shared<const WeightFiles>(std::move(weights));
  stored.files_.push_back(files);
  stored.tensors_ = std::make_unique<SafetensorsSource>(*files);
  return stored;
}

StoredModel StoredModel::open_folder(const fs::path& folder) {
  Model model = describe_config(folder / "config.json");
  return with_weights(std::move(model), WeightFiles(folder));
}

StoredModel StoredModel::open(const fs::path& path, const EngineOptions& options) {
  const std::optional<fs::path> file = gguf::locate(path);
  if (!file) refuse_mmproj(path, options);
  StoredModel stored = file ? open_gguf(*file, gguf::Files::Extent::whole, options) : open_folder(path);
  for (const UnreadKeys& keys : stored.model_.unapplied) keys.warn();
  read_generation_config(path).unapplied.warn();
  stored.path_ = path;
  stored.adapters_ = read_adapters(options);
  if (uses_draft_model(options) && !stored.model_.pooling) {
    stored.draft_ = std::make_unique<StoredModel>(open(fetch_model(*options.draft_model), {.find_mmproj = false}));
  }
  return stored;
}

StoredModel StoredModel::from_outline(const Outline& outline, const EngineOptions& options) {
  StoredModel stored = alone_from_outline(outline, options);
  stored.adapters_ = read_adapters(options);
  if (!uses_draft_model(options) || stored.model_.pooling) return stored;
  const auto draft = std::make_shared<const Outline>(fetch_outline(*options.draft_model));
  stored.files_.push_back(draft);
  stored.draft_ = std::make_unique<StoredModel>(alone_from_outline(*draft, {.find_mmproj = false}));
  return stored;
}

bool StoredModel::has_mtp() const {
  return model_.has_mtp && model_.has_mtp(Weights(*tensors_, model_.quantization));
}

StoredModel StoredModel::alone_from_outline(const Outline& outline, const EngineOptions& options) {
  constexpr auto kExtent = gguf::Files::Extent::headers;
  if (const auto* headers = std::get_if<GgufHeaders>(&outline)) {
    if (options.mmproj) return with_projector(headers->model, *options.mmproj, kExtent);
    return StoredModel(headers->model, headers->projector && options.find_mmproj ? &*headers->projector : nullptr);
  }
  if (const auto* headers = std::get_if<SafetensorsHeaders>(&outline)) {
    return with_weights(describe_config(headers->folder / "config.json"), WeightFiles(headers->tensors));
  }
  const auto& path = std::get<fs::path>(outline);
  if (const std::optional<fs::path> file = gguf::locate(path)) return open_gguf(*file, kExtent, options);
  refuse_mmproj(path, options);
  std::error_code ignored;
  const auto assumed = [](const fs::path& config) {
    StoredModel stored(describe_config(config));
    stored.tensors_ = std::make_unique<AssumedTensors>();
    return stored;
  };
  if (!fs::is_directory(path, ignored)) return assumed(path);
  try {
    return open_folder(path);
  } catch (const Error&) {
    // The weights are absent, or have not all arrived. A fault of the config is met again.
    return assumed(path / "config.json");
  }
}

WeightCount StoredModel::count(const LoadOptions& options) const {
  LoadOptions counting = options;
  counting.counts_only = true;
  WeightCatalog catalog;
  LoadedModel loaded = load(catalog, counting);
  return {catalog.weight_bytes(), loaded.format, std::move(loaded.program), std::move(catalog),
          std::move(loaded.vision)};
}

LoadedModel StoredModel::load(WeightSink& backend, const LoadOptions& options) const {
  std::optional<DraftSource> draft;
  if (options.drafts == LoadOptions::Drafts::model) draft.emplace(DraftSource{draft_->model_, *draft_->tensors_});
  LoadOptions adapted = options;
  adapted.adapters = adapters_;
  LoadedModel loaded = load_model(model_, *tensors_, backend, adapted, draft ? &*draft : nullptr);
  if (must_use_all_ && !loaded.unused.empty()) {
    fail(ErrorKind::bad_file,
         "{} holds the tensor {}, which a {} model does not have, so it is a variant that is not supported",
         tensors_->get(loaded.unused.front(), {}).file, gguf::shown(loaded.unused.front()), model_.family);
  }
  return loaded;
}

}  // namespace quire
