#include "formats/hub/safetensors_release.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <set>

#include "base/files.h"
#include "formats/gguf/names.h"
#include "formats/safetensors.h"
#include "formats/sentence_modules.h"
#include "formats/tokenizer_files.h"
#include "formats/weight_files.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::array kOptionalFiles{
    "generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    "chat_template.json", "additional_chat_templates/default.jinja", "additional_chat_templates/tool_use.jinja",
    // That a processor exists decides which template is used.
    "preprocessor_config.json", "processor_config.json"};

/// Weights smaller than this arrive as soon as their headers would.
constexpr std::uint64_t kLeastBytesWorthChecking = std::uint64_t{8} << 20;

bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored);
}

/// Empty without an index.
std::vector<std::string> indexed_shards(const fs::path& snapshot) {
  const fs::path index = snapshot / kSafetensorsIndexFile;
  if (!is_present(index)) return {};
  std::set<std::string> shards;
  const std::string text = read_text_file(index, JsonLimits{}.max_bytes);
  for (const auto& [tensor, shard] : parse_safetensors_index(text, index.string())) shards.insert(shard);
  return {shards.begin(), shards.end()};
}

/// The weights among `files` for a model whose index is absent or names `shards` that are not all there.
std::vector<std::string> weights_beside(const std::vector<std::string>& shards, std::vector<std::string> files) {
  std::erase_if(files, [](const std::string& file) { return file.find('/') != std::string::npos; });
  std::ranges::sort(files);
  std::vector<std::string> weights = unindexed_weight_files(files);
  const auto overrules_index = [](const std::string& file) {
    return file == kSafetensorsFile || file.find("-of-") != std::string::npos;
  };
  if (!shards.empty() && !std::ranges::all_of(weights, overrules_index)) weights.clear();
  return weights;
}

[[noreturn]] void fail_without_weights(const Name& name, const std::vector<std::string>& files) {
  constexpr const char* kUnknown =
      "no model.safetensors; Quire reads only safetensors and GGUF weights, so choose a release that has them";
  throw NoSafetensors(fmt::format("{} has {}", name.text(), describe_other_release(name, files).value_or(kUnknown)));
}

[[noreturn]] void fail_without_tokenizer(const Name& name) {
  throw NoSafetensors(fmt::format("{} {}", name.text(), kLacksTokenizer));
}

}  // namespace

std::optional<std::string> describe_other_release(const Name& name, const std::vector<std::string>& files) {
  const auto has = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(files,
                               [&](const std::string& file) { return file.starts_with(start) && file.ends_with(end); });
  };
  constexpr std::string_view kAnother = "choose a release of the model in safetensors or GGUF";
  if (has("adapter_config.json", "")) {
    return "only an adapter, which is not a whole model; merge it into its base model with PEFT's merge_and_unload() "
           "and save_pretrained(), and give that folder";
  }
  if (has("consolidated", ".safetensors") || has("params.json", "")) {
    return "its weights only in Mistral's or Meta's own format, whose tensors have other names; choose a GGUF release, "
           "or one for transformers";
  }
  if (has("pytorch_model", ".bin") || has("", ".pth") || has("", ".pt")) {
    return fmt::format(
        "its weights only as PyTorch files, and Quire reads only safetensors and GGUF; if a pull request on its page "
        "adds safetensors, write {}@refs/pr/N; or load it in transformers, call save_pretrained() on the model and its "
        "tokenizer, and give that folder",
        name.repository);
  }
  if (has("", ".onnx")) return fmt::format("its weights only as ONNX files; {}", kAnother);
  if (has("", "/config.json") && has("", ".safetensors")) {
    return fmt::format("models only in folders; download one with `hf download {}`, and give its path",
                       name.repository);
  }
  return std::nullopt;
}

void require_safetensors_among(const std::vector<std::string>& files, const Name& name) {
  const auto has = [&](std::string_view file) { return std::ranges::count(files, file) > 0; };
  if (!has(kSafetensorsIndexFile) && weights_beside({}, files).empty()) fail_without_weights(name, files);
  if (std::ranges::none_of(kTokenizerFiles, has)) fail_without_tokenizer(name);
}

fs::path SafetensorsRelease::describe(const FetchHooks& hooks) {
  const fs::path config = snapshot_.folder() / kConfigFile;
  if (hooks.check_config) hooks.check_config(config);
  bool has_more = false;
  for (const std::string_view file : hooks.config_companions) has_more = snapshot_.fetch(file, hooks) || has_more;
  if (hooks.check_config && has_more) hooks.check_config(config);
  return config;
}

/// The weights come last, so a snapshot that has them has the rest. The revision moves only after them, so an update
/// that is cut short leaves the older copy in use.
fs::path SafetensorsRelease::download(const FetchHooks& hooks) {
  describe(hooks);
  const std::vector<std::string> weights = find_weights(hooks);
  if (std::ranges::none_of(kTokenizerFiles, [&](std::string_view file) { return snapshot_.fetch(file, hooks); })) {
    fail_without_tokenizer(snapshot_.name());
  }
  for (const std::string_view file : kOptionalFiles) snapshot_.fetch(file, hooks);
  fetch_pooling_files(hooks);

  if (!std::ranges::all_of(weights, [&](const std::string& file) { return snapshot_.has(file); })) {
    check_download(weights, hooks);
    for (const std::string& file : weights) snapshot_.require(file, hooks);
  }
  snapshot_.make_current();
  return snapshot_.folder();
}

void SafetensorsRelease::fetch_pooling_files(const FetchHooks& hooks) {
  if (!snapshot_.fetch(kModulesFile, hooks)) return;
  for (const std::string_view file : {kTransformerSettingsFile, kPromptsFile}) snapshot_.fetch(file, hooks);
  for (const auto& [type, folder] : read_sentence_modules(snapshot_.folder())) {
    if (folder.empty()) continue;
    snapshot_.fetch(fmt::format("{}/{}", folder, kConfigFile), hooks);
    if (type == "Dense") snapshot_.fetch(fmt::format("{}/{}", folder, kSafetensorsFile), hooks);
  }
}

/// Converters often leave the index of the model that they started from beside weights of their own.
std::vector<std::string> SafetensorsRelease::find_weights(const FetchHooks& hooks) {
  snapshot_.fetch(kSafetensorsIndexFile, hooks);
  std::vector<std::string> shards = indexed_shards(snapshot_.folder());
  const auto missing = std::ranges::find_if(shards, [&](const std::string& file) { return !snapshot_.offers(file); });
  if (!shards.empty() && missing == shards.end()) return shards;
  if (snapshot_.offers(kSafetensorsFile)) return {std::string(kSafetensorsFile)};

  std::vector<std::string> files = snapshot_.list();
  std::erase(files, kSafetensorsFile);  // The hub has just denied it.
  if (std::vector<std::string> weights = weights_beside(shards, files); !weights.empty()) return weights;
  const Name name = snapshot_.name();
  if (!shards.empty()) {
    throw NoSafetensors(
        fmt::format("{} has no {}; its index names that file, so the repository is incomplete", name.text(), *missing));
  }
  fail_without_weights(name, files);
}

void SafetensorsRelease::check_download(const std::vector<std::string>& weights, const FetchHooks& hooks) {
  if (hooks.check_download) hooks.check_download(snapshot_.folder() / kConfigFile);
  if (snapshot_.require_room(weights) < kLeastBytesWorthChecking || !hooks.check_download) return;

  SafetensorsHeaders headers{snapshot_.folder()};
  for (const std::string& file : weights) {
    const std::string source = fmt::format("{}/{}", snapshot_.name().repository, file);
    const std::string start = read_header(file);
    for (auto& [name, tensor] : parse_safetensors_header(std::as_bytes(std::span(start)), source)) {
      headers.tensors.emplace(name, FileTensor{std::move(tensor), source});
    }
  }
  hooks.check_download(std::move(headers));
}

/// A file starts with the length of its header.
std::string SafetensorsRelease::read_header(const std::string& file) {
  constexpr std::size_t kFirstBytes = std::size_t{64} << 10;
  std::string start;
  snapshot_.read_start(file, kFirstBytes, start);
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), sizeof length));
  if (length <= JsonLimits{}.max_bytes && sizeof length + length > start.size()) {
    snapshot_.read_start(file, sizeof length + length, start);
  }
  return start;
}

std::vector<std::string> weight_files_in(const fs::path& snapshot) {
  std::vector<std::string> shards = indexed_shards(snapshot);
  const auto is_there = [&](const std::string& file) { return is_present(snapshot / file); };
  if (!shards.empty() && std::ranges::all_of(shards, is_there)) return shards;
  std::vector<std::string> weights = weights_beside(shards, gguf::files_under(snapshot, 0));
  if (!weights.empty()) return weights;
  return shards.empty() ? std::vector{std::string(kSafetensorsFile)} : shards;
}

std::optional<std::string> first_missing_file(const fs::path& snapshot) {
  const auto is_there = [&](std::string_view file) { return is_present(snapshot / file); };
  if (!is_there(kConfigFile)) return std::string(kConfigFile);
  if (std::ranges::none_of(kTokenizerFiles, is_there)) return std::string(kTokenizerFile);
  const std::vector<std::string> weights = weight_files_in(snapshot);
  const auto missing = std::ranges::find_if_not(weights, is_there);
  return missing == weights.end() ? std::nullopt : std::optional(*missing);
}

}  // namespace quire::hub
