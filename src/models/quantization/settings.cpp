// What the methods' configs share.

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "models/config_values.h"
#include "models/quantization/methods.h"

namespace quire::quant {

void refuse(const Config& section, std::string_view key, std::string_view value, std::string_view supported) {
  section.reject(
      key, fmt::format("is {:.100}, which is not supported (Quire reads {}); {}", value, supported, kOtherModels));
}

std::string read_name(const Config& section, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    std::string name = section.get<std::string>(key, "");
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (!name.empty()) return name;
  }
  return "";
}

void require_name(const Config& section, std::initializer_list<std::string_view> keys,
                  std::initializer_list<std::string_view> names) {
  for (const std::string_view key : keys) {
    const std::string name = read_name(section, {key});
    if (name.empty() || std::ranges::count(names, name) > 0) continue;
    refuse(section, key, fmt::format("'{}'", section.get<std::string>(key)), fmt::to_string(fmt::join(names, ", ")));
  }
}

int read_group_size(const Config& section, std::string_view key, int fallback) {
  const int size = section.get(key, fallback == Form::kAll ? -1 : fallback);
  if (size == -1) return Form::kAll;
  if (size < 1 || size > kLargestSize || size % 32 != 0) {
    refuse(section, key, fmt::to_string(size), "groups of a multiple of 32 columns, or whole rows");
  }
  return size;
}

Form read_block_form(const Config& section, std::string_view key) {
  const auto tile = section.get<std::vector<int>>(key);
  const auto is_size = [](int side) { return side >= 1 && side <= kLargestSize; };
  if (tile.size() != 2 || !std::ranges::all_of(tile, is_size) || tile[1] % 32 != 0) {
    refuse(section, key, fmt::format("[{}]", fmt::join(tile, ", ")),
           "blocks of any number of rows and a multiple of 32 columns");
  }
  return {WeightFormat::fp8, tile[0], tile[1]};
}

void leave_plain(Quantization& quantization, std::initializer_list<std::string_view> modules) {
  ModuleSet& plain = quantization.rules.emplace_back(Quantization::Rule{quantization.plain}).modules;
  for (const char* name : {"embed_tokens", "embed_tokens_per_layer", "embeddings", "gate", "router"}) {
    plain.add_name(name);
  }
  for (const std::string_view name : modules) plain.add_name(name);
}

}  // namespace quire::quant
