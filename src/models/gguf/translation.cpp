#include "models/gguf/translation.h"

#include <algorithm>

#include "models/gguf/architectures.h"

namespace quire::gguf {
namespace {

std::string object_of(const std::map<std::string, std::string>& members) {
  std::vector<std::string> written;
  std::map<std::string, std::map<std::string, std::string>> sections;
  for (const auto& [key, value] : members) {
    const std::size_t dot = key.find('.');
    if (dot == std::string::npos) {
      written.push_back(fmt::format(R"("{}": {})", key, value));
    } else {
      sections[key.substr(0, dot)][key.substr(dot + 1)] = value;
    }
  }
  for (const auto& [key, section] : sections) written.push_back(fmt::format(R"("{}": {})", key, object_of(section)));
  return fmt::format("{{{}}}", fmt::join(written, ", "));
}

}  // namespace

Translation::Translation(const Files& files)
    : files_(files),
      architecture_(architecture_of(files).name),
      layers_(count_layers(files)),
      source_(files.metadata().source()) {}

std::vector<int> Translation::by_layer(std::string_view key) const {
  auto values = get<std::vector<int>>(key);
  if (values.size() != 1 && std::ssize(values) < layers_) {
    reject(key, fmt::format("has {} values for {} layers", values.size(), layers_));
  }
  values.resize(layers_, int{values.front()});
  return values;
}

int Translation::in_all_layers(std::string_view key) const {
  const std::vector<int> values = by_layer(key);
  const int value = std::ranges::max(values);
  if (std::ranges::any_of(values, [&](int other) { return other != 0 && other != value; })) {
    reject(key, "differs between layers, which is not supported");
  }
  return value;
}

int Translation::head_dim() const {
  const int heads = std::max(in_all_layers("attention.head_count"), 1);
  return find<int>("attention.key_length").value_or(get<int>("embedding_length") / heads);
}

void Translation::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) find<std::vector<double>>(key);
}

void Translation::reject(std::string_view key, std::string_view reason) const {
  files_.metadata().reject(whole(key), reason);
}

bool Translation::any_layer_has(std::string_view name) const {
  for (int layer = 0; layer < layers_; ++layer) {
    if (layer_has(layer, name)) return true;
  }
  return false;
}

std::vector<int> Translation::layers_with(std::string_view name) const {
  std::vector<int> flags(layers_);
  for (int layer = 0; layer < layers_; ++layer) flags[layer] = layer_has(layer, name);
  return flags;
}

const std::vector<std::int64_t>& Translation::shape_of(std::string_view tensor) const {
  const auto found = files_.tensors().find(tensor);
  if (found == files_.tensors().end()) {
    fail(ErrorKind::bad_file, "{} has no tensor {}, so it is no whole model", files_.metadata().source(), tensor);
  }
  return found->second.tensor.shape;
}

void Translation::set_by_layer(std::string_view key, const std::vector<int>& flags, std::string_view chosen,
                               std::string_view other) {
  std::vector<std::string_view> names(flags.size());
  std::ranges::transform(flags, names.begin(), [&](int flag) { return flag != 0 ? chosen : other; });
  set(key, fmt::format(R"(["{}"])", fmt::join(names, R"(", ")")));
}

void Translation::copy_if_present(std::string_view from, std::string_view to) {
  if (contains(from)) copy(from, to);
}

void Translation::nest(std::string_view section, std::string_view other) {
  members_ = {{std::string(section), object_of(members_)}};
  source_ = fmt::format("{} with {}", source_, other);
}

Config Translation::finish() const {
  return Config::parse(object_of(members_), fmt::format("{}, read as a config.json", source_));
}

}  // namespace quire::gguf
