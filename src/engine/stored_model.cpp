#include "engine/stored_model.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "formats/gguf/names.h"
#include "models/gguf/model.h"
#include "models/recipe.h"
#include "models/safetensors_source.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

class CountingBackend final : public Backend {
 public:
  std::string describe() const override { return "a count"; }

  MatrixId add_matrix(const MatrixSource& source) override {
    bytes_ += cpu_matrix_bytes(source);
    return {};
  }

  VectorId add_vector(const std::vector<float>& values) override {
    bytes_ += values.size() * sizeof(float);
    return {};
  }

  std::size_t weight_bytes() const override { return bytes_; }

  void prepare(Program /*program*/, KvLayout /*layout*/, const Capacity& /*capacity*/) override { refuse(); }
  Fence submit(const Step& /*step*/) override { refuse(); }
  StepTiming wait(Fence /*fence*/) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { panic("a backend that only counts cannot run steps"); }

  std::size_t bytes_ = 0;
};

}  // namespace

StoredModel::StoredModel(const gguf::Files& files)
    : model_(describe_model(gguf::read_config(files))),
      tensors_(std::make_unique<gguf::Tensors>(files)),
      all_used_of_(&files) {}

StoredModel StoredModel::open(const fs::path& path) {
  if (const std::optional<fs::path> file = gguf::locate(path)) {
    const auto files = std::make_shared<const gguf::Files>(*file);
    StoredModel stored(*files);
    stored.files_ = files;
    return stored;
  }
  StoredModel stored(describe_model(Config::read(path / "config.json"), read_preprocessor(path)));
  const auto files = std::make_shared<const WeightFiles>(path);
  stored.files_ = files;
  stored.tensors_ = std::make_unique<SafetensorsSource>(*files);
  return stored;
}

StoredModel StoredModel::from_outline(const Outline& outline) {
  if (const auto* files = std::get_if<gguf::Files>(&outline)) return StoredModel(*files);
  const auto& path = std::get<fs::path>(outline);
  std::error_code ignored;
  const auto assumed = [](const fs::path& config) {
    StoredModel stored(describe_model(Config::read(config)));
    stored.tensors_ = std::make_unique<AssumedTensors>();
    return stored;
  };
  if (!fs::is_directory(path, ignored)) return assumed(path);
  try {
    return open(path);
  } catch (const Error&) {
    // The weights are absent, or have not all arrived. A fault of the config is met again.
    return assumed(path / "config.json");
  }
}

WeightCount StoredModel::count(const LoadOptions& options) const {
  CountingBackend backend;
  const WeightFormat format = load(backend, options).format;
  return {backend.weight_bytes(), format};
}

LoadedModel StoredModel::load(Backend& backend, const LoadOptions& options) const {
  LoadedModel loaded = load_model(model_, *tensors_, backend, options);
  if (all_used_of_ != nullptr && !loaded.unused.empty()) {
    fail(ErrorKind::bad_file,
         "{} holds the tensor {}, which a {} model does not have, so it is a variant that is not supported",
         all_used_of_->metadata().source(), gguf::shown(loaded.unused.front()), model_.family);
  }
  return loaded;
}

}  // namespace quire
