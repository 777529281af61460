#include "models/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "backend/low_rank.h"
#include "base/files.h"
#include "formats/config.h"
#include "formats/gguf/files.h"
#include "formats/gguf/names.h"
#include "formats/safetensors.h"
#include "models/config_values.h"
#include "models/gguf/architectures.h"
#include "models/quantization/module_set.h"
#include "models/tensor_reader.h"
#include "spec/dequantize.h"

namespace quire {
namespace {

/// How one program writes an adapter's tensors.
struct AdapterFormat {
  std::string_view a_ending;
  std::string_view b_ending;
  bool is_transposed = false;
  std::function<std::string(std::string_view)> module_of;  ///< From a tensor's name without its ending.
  std::function<double(std::string_view module, int rank)> scale_of;
};

/// Row-major, in the shape that PEFT gives it.
struct FloatMatrix {
  int rows = 0;
  int columns = 0;
  std::vector<float> values;
};

FloatMatrix read_matrix(const NamedTensor& tensor, bool is_transposed) {
  const auto is_size = [](std::int64_t size) { return size >= 1 && size <= kLargestSize; };
  if (tensor.shape.size() != 2 || !std::ranges::all_of(tensor.shape, is_size)) {
    tensor.reject("is not one matrix; adapters of experts and of convolutions are not supported");
  }
  const int rows = static_cast<int>(tensor.shape[0]);
  const int columns = static_cast<int>(tensor.shape[1]);
  const StoredRows stored{.format = tensor.type == "Q8_0" ? WeightFormat::q8_0 : tensor.float_format(),
                          .data = tensor.bytes.data(),
                          .row_stride = static_cast<std::size_t>(columns),
                          .count = rows};
  std::vector<float> values(static_cast<std::size_t>(rows) * columns);
  for (int row = 0; row < rows; ++row) dequantize_row(stored, row, columns, &values[std::size_t{1} * row * columns]);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    tensor.reject("holds a value that is not a finite number");
  }
  if (!is_transposed) return {rows, columns, std::move(values)};
  FloatMatrix turned{columns, rows, values};
  for (std::size_t at = 0; at < values.size(); ++at) turned.values[at % columns * rows + at / columns] = values[at];
  return turned;
}

void read_modules(const TensorsByName& tensors, const AdapterFormat& format, Adapter& adapter) {
  for (const auto& [name, stored] : tensors) {
    const NamedTensor first{stored.tensor, name, stored.file};
    const bool is_a = name.ends_with(format.a_ending);
    if (!is_a && !name.ends_with(format.b_ending)) {
      first.reject("is no part of a plain LoRA of linear layers; merge this adapter into its model instead");
    }
    const std::string stem = name.substr(0, name.size() - format.a_ending.size());
    const auto partner = tensors.find(stem + std::string(is_a ? format.b_ending : format.a_ending));
    if (partner == tensors.end()) first.reject("lacks its other half");
    if (!is_a) continue;
    FloatMatrix a = read_matrix(first, format.is_transposed);
    FloatMatrix b = read_matrix({partner->second.tensor, partner->first, stored.file}, format.is_transposed);
    if (a.rows != b.columns) first.reject(fmt::format("has the rank {}, and its other half {}", a.rows, b.columns));
    if (a.rows > kMostRank) first.reject(fmt::format("has the rank {}, but the limit is {}", a.rows, kMostRank));
    if (std::ranges::count(b.values, 0.0F) == std::ssize(b.values)) continue;

    const std::string module = format.module_of(stem);
    const auto scale = static_cast<float>(format.scale_of(module, a.rows));
    if (!std::isfinite(scale)) first.reject("has a scale that is not a finite number");
    Adapter::Module read{a.rows, b.rows, a.columns, scale, std::move(a.values), std::move(b.values)};
    if (!adapter.modules.emplace(Adapter::key_of(module), std::move(read)).second) {
      first.reject("adapts a module that another tensor adapts too");
    }
  }
  if (tensors.empty()) fail(ErrorKind::bad_file, "{} holds no tensors", adapter.source);
}

void read_safetensors_adapter(const std::filesystem::path& file, const AdapterFormat& format, Adapter& adapter) {
  const Mapping content = map_file(file);
  reject_lfs_stub(file, {content.as<const char>(), content.size()});
  TensorsByName tensors;
  for (auto& [name, tensor] : parse_safetensors({content.data(), content.size()}, file.string())) {
    tensors.emplace(name, FileTensor{std::move(tensor), file.string()});
  }
  read_modules(tensors, format, adapter);
}

/// Each of these trains something else than a sum beside unchanged weights.
void refuse_peft_variants(const Config& config) {
  constexpr std::string_view kAdvice = "which is not supported; merge this adapter into its model instead";
  const auto refuse = [&](std::string_view key) {
    config.reject(key, fmt::format("marks a variant of LoRA, {}", kAdvice));
  };
  if (config.get<std::string>("peft_type", "LORA") != "LORA")
    config.reject("peft_type", fmt::format("is not LORA, {}", kAdvice));
  for (const char* key : {"use_dora", "use_qalora", "fan_in_fan_out"}) {
    if (config.get(key, false)) refuse(key);
  }
  const std::string start = config.is_string("init_lora_weights") ? config.get<std::string>("init_lora_weights") : "";
  for (const char* changes_model : {"pissa", "olora", "corda", "loftq", "lora_ga"}) {
    if (start.starts_with(changes_model)) refuse("init_lora_weights");
  }
  for (const UnreadKeys::Key& key : config.unread().keys) {
    if (key.name == "alora_invocation_tokens" || key.name == "layer_replication") refuse(key.name);
  }
}

AdapterFormat peft_format(const Config& config) {
  refuse_peft_variants(config);
  std::vector<std::pair<ModuleSet, double>> alphas;
  if (const std::optional<Config> patterns = config.section("alpha_pattern")) {
    for (const std::string& key : patterns->keys()) {
      alphas.emplace_back(ModuleSet(), patterns->get<double>(key))
          .first.add(fmt::format(R"(re:(.*\.)?({})$)", key), config, "alpha_pattern");
    }
  }
  const auto scale_of = [alphas, usual = config.get("lora_alpha", 8.0),
                         is_stabilized = config.get("use_rslora", false)](std::string_view module, int rank) {
    const auto own = std::ranges::find_if(alphas, [&](const auto& pattern) { return pattern.first.contains(module); });
    return (own == alphas.end() ? usual : own->second) / (is_stabilized ? std::sqrt(rank) : rank);
  };
  const auto module_of = [](std::string_view stem) {
    constexpr std::string_view kWrapper = "base_model.model.";
    return std::string(stem.substr(stem.starts_with(kWrapper) ? kWrapper.size() : 0));
  };
  return {".lora_A.weight", ".lora_B.weight", false, module_of, scale_of};
}

AdapterFormat mlx_format(const Config& config, const Config& parameters) {
  if (config.get<std::string>("fine_tune_type", "lora") != "lora") {
    config.reject("fine_tune_type", "is not lora; fuse this adapter into its model instead");
  }
  return {".lora_a", ".lora_b", true, [](std::string_view stem) { return std::string(stem); },
          [scale = parameters.get<double>("scale")](std::string_view /*module*/, int /*rank*/) { return scale; }};
}

void read_gguf_adapter(const std::filesystem::path& file, Adapter& adapter) {
  const gguf::Files files(file);
  const gguf::Metadata& metadata = files.metadata();
  if (metadata.get<std::string_view>("adapter.type", "") != "lora") metadata.reject("adapter.type", "must be 'lora'");
  if (constexpr std::string_view kActivated = "adapter.alora.invocation_tokens"; metadata.contains(kActivated)) {
    metadata.reject(kActivated, "marks a variant of LoRA, which is not supported");
  }
  const gguf::Architecture& architecture = gguf::named_architecture(metadata);
  const double alpha = metadata.get("adapter.lora.alpha", 0.0);
  adapter.conventions = architecture.conventions;
  read_modules(files.tensors(),
               {".weight.lora_a", ".weight.lora_b", false,
                [&](std::string_view stem) { return gguf::module_name(stem, architecture); },
                [alpha](std::string_view /*module*/, int rank) { return alpha == 0 ? 1 : alpha / rank; }},
               adapter);
}

Digest digest_of(const Adapter& adapter) {
  TaggedHasher hasher;
  hasher.add("conventions",
             std::array{adapter.conventions.rotary_pairs_adjacent, adapter.conventions.value_heads_tiled});
  for (const auto& [key, module] : adapter.modules) {
    hasher.add("module", key).add("rank", std::array{module.rank}).add("scale", std::array{module.scale});
    hasher.add("a", module.a).add("b", module.b);
  }
  return hasher.finish();
}

}  // namespace

Adapter Adapter::read(const std::filesystem::path& path) {
  Adapter adapter{path.string()};
  std::error_code ignored;
  const std::filesystem::path settings = path / "adapter_config.json";
  if (std::filesystem::exists(settings, ignored)) {
    const Config config = Config::read(settings);
    if (const std::optional<Config> parameters = config.section("lora_parameters")) {
      read_safetensors_adapter(path / "adapters.safetensors", mlx_format(config, *parameters), adapter);
    } else {
      read_safetensors_adapter(path / "adapter_model.safetensors", peft_format(config), adapter);
    }
  } else if (const std::optional<std::filesystem::path> file = gguf::locate(path)) {
    read_gguf_adapter(*file, adapter);
  } else {
    fail(ErrorKind::bad_file, "{} is no adapter: that is a folder with an adapter_config.json, or a GGUF file",
         path.string());
  }
  adapter.digest = digest_of(adapter);
  return adapter;
}

std::string_view Adapter::key_of(std::string_view module) {
  for (bool has_wrapper = true; has_wrapper;) {
    const std::string_view first = module.substr(0, module.find('.'));
    has_wrapper = first.size() < module.size() &&
                  (first == "model" || first == "language_model" || first == "text_model" || first == "backbone");
    if (has_wrapper) module.remove_prefix(first.size() + 1);
  }
  return module;
}

}  // namespace quire
