#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/weight_catalog.h"
#include "engine/setup/settings.h"
#include "formats/hub.h"
#include "formats/weight_files.h"
#include "models/adapter.h"
#include "models/model.h"
#include "quire/options.h"

namespace quire {

/// What a model's weights will come to, and what will be done with them.
struct WeightCount {
  std::size_t bytes = 0;
  WeightFormat format = WeightFormat::f32;  ///< That of most of the layers' weights.
  Program program;                          ///< Its ids are the catalog's.
  WeightCatalog catalog;
  std::optional<Vision> vision;
};

/// Whether the options name a draft model, and leave room for its use.
inline bool uses_draft_model(const EngineOptions& options) {
  return options.draft_model && options.speculate == Speculate::automatic;
}

/// A model and its tensors, whatever kind of file they lie in. Every failure is an Error(bad_file).
class StoredModel {
 public:
  /// A model's folder or GGUF file, whole. Keys that could change a reply and are not applied cost a warning, and so
  /// does a projector that was only found and cannot be used. One that is named for safetensors is an
  /// Error(bad_setting). A draft model that the options call for is opened too, and downloaded if need be. So are their
  /// adapters read.
  static StoredModel open(const std::filesystem::path& path, const EngineOptions& options = {});

  /// Enough to count the weights: where there are none, they are taken to be as the config says. `outline` must
  /// outlive the result.
  static StoredModel from_outline(const Outline& outline, const EngineOptions& options);

  /// The files must outlive it.
  explicit StoredModel(const gguf::Files& files, const gguf::Files* projector = nullptr);

  const Model& model() const { return model_; }

  /// What `open` was given, or found under a draft model's name.
  const std::filesystem::path& path() const { return path_; }

  /// Null without one.
  const StoredModel* draft() const { return draft_.get(); }
  bool has_mtp() const;

  /// Those of the options, in their order.
  const std::vector<Adapter>& adapters() const { return adapters_; }

  /// Runs the loader against a backend that only counts, which also finds every tensor that is missing or wrong.
  WeightCount count(const LoadOptions& options) const;

  LoadedModel load(WeightSink& backend, const LoadOptions& options) const;

  const TensorSource& tensors() const { return *tensors_; }

  /// The same model without a projector that its digest leaves out. Null if it has no such projector.
  const StoredModel* without_projector() const { return without_projector_.get(); }

 private:
  explicit StoredModel(Model model) : model_(std::move(model)) {}

  static StoredModel alone_from_outline(const Outline& outline, const EngineOptions& options);
  static StoredModel with_weights(Model model, WeightFiles weights);
  static StoredModel open_folder(const std::filesystem::path& folder);
  static StoredModel open_gguf(const std::filesystem::path& file, gguf::Files::Extent extent,
                               const EngineOptions& options);
  static StoredModel with_projector(const gguf::Files& files, const std::filesystem::path& projector,
                                    gguf::Files::Extent extent);

  Model model_;
  std::filesystem::path path_;
  std::vector<std::shared_ptr<const void>> files_;  ///< What the tensors point into, if this object opened it.
  std::unique_ptr<TensorSource> tensors_;
  std::unique_ptr<StoredModel> without_projector_;
  std::unique_ptr<StoredModel> draft_;
  std::vector<Adapter> adapters_;

  /// Variants share a GGUF architecture's name, so a tensor that is left over marks a model that is not understood.
  bool must_use_all_ = false;
};

}  // namespace quire
