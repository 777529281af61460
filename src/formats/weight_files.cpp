#include "formats/weight_files.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "base/error.h"
#include "base/files.h"
#include "formats/json.h"
#include "formats/safetensors.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

/// Sorted, and without hidden files, such as those that macOS leaves beside a copy.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) fail(ErrorKind::bad_file, "cannot read the folder {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

bool holds_model_weights(const std::string& name) {
  return name.ends_with(".safetensors") && name.find('/') == std::string::npos && !name.starts_with("consolidated") &&
         !name.starts_with("adapter");
}

[[noreturn]] void reject_other_formats(const fs::path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.ends_with(".bin") || name.ends_with(".pth") || name.ends_with(".pt")) {
      fail(ErrorKind::bad_file,
           "{} is a PyTorch file, which Quire cannot read; convert the model to safetensors by loading it in "
           "transformers and calling save_pretrained()",
           (folder / name).string());
    }
  }
  fail(ErrorKind::bad_file, "{} holds no weights; it needs {}, or {} and its shards, or a .gguf file", folder.string(),
       kSafetensorsFile, kSafetensorsIndexFile);
}

[[noreturn]] void reject_unindexed(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<std::string> found = names;
  std::erase_if(found, [](const std::string& name) { return !name.ends_with(".safetensors"); });
  if (found.empty()) reject_other_formats(folder, names);
  if (found.size() == 1 && !holds_model_weights(found.front())) {
    fail(ErrorKind::bad_file,
         "{} holds only {}, which is not a whole model as transformers saves it; use a model that has {} or its shards",
         folder.string(), found.front(), kSafetensorsFile);
  }
  fail(ErrorKind::bad_file, "{} holds {}{} but no {}; download that too, or name the weights {}", folder.string(),
       found.front(), found.size() > 1 ? " and others" : "", kSafetensorsIndexFile, kSafetensorsFile);
}

/// All the shards that go with STEM-00001-of-0000N.safetensors, if `first` is such a name and they are among `names`.
std::vector<std::string> complete_set(const std::string& first, const std::set<std::string>& names) {
  constexpr std::string_view kMark = "-00001-of-";
  const std::size_t mark = first.rfind(kMark);
  if (mark == std::string::npos) return {};
  const std::string ending = first.substr(mark + kMark.size());
  int count = 0;
  std::from_chars(ending.data(), ending.data() + ending.size(), count);
  std::vector<std::string> shards;
  for (int number = 1; number <= count; ++number) {
    shards.push_back(fmt::format("{}-{:05}-of-{}", first.substr(0, mark), number, ending));
    if (!names.contains(shards.back())) return {};
  }
  return shards;
}

}  // namespace

std::vector<std::string> unindexed_weight_files(const std::vector<std::string>& names) {
  std::set<std::string> found;
  std::ranges::copy_if(names, std::inserter(found, found.end()), holds_model_weights);
  if (found.contains(std::string(kSafetensorsFile))) return {std::string(kSafetensorsFile)};
  if (found.size() == 1 && found.begin()->find("-of-") == std::string::npos) return {*found.begin()};
  std::vector<std::string> chosen;
  for (const std::string& name : found) {
    std::vector<std::string> shards = complete_set(name, found);
    if (shards.empty()) continue;
    if (!chosen.empty()) return {};
    chosen = std::move(shards);
  }
  return chosen;
}

WeightFiles::WeightFiles(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  const std::vector<std::string> whole = unindexed_weight_files(names);
  if (std::ranges::count(names, kSafetensorsIndexFile) > 0) {
    const fs::path index = folder / kSafetensorsIndexFile;
    const auto shard_of_tensor = parse_safetensors_index(read_text_file(index, JsonLimits{}.max_bytes), index.string());
    std::set<std::string> shards;
    for (const auto& entry : shard_of_tensor) shards.insert(entry.second);
    const auto is_there = [&](const std::string& shard) {
      std::error_code ignored;
      return fs::exists(fs::symlink_status(folder / shard, ignored));  // A broken link is a fault to report.
    };
    // Any other lone file is more likely a part of the model, whose shards have not arrived.
    const bool stands_in =
        !whole.empty() && (whole.front() == kSafetensorsFile || whole.front().find("-of-") != std::string::npos);
    if (!stands_in || std::ranges::all_of(shards, is_there)) {
      add_shards(folder, shard_of_tensor);
      return;
    }
  }
  if (whole.empty()) reject_unindexed(folder, names);
  for (const std::string& name : whole) add_whole(folder / name);
}

void WeightFiles::add_whole(const fs::path& file) {
  for (auto& [name, tensor] : open(file)) {
    const auto [entry, is_new] = tensors_.emplace(name, FileTensor{std::move(tensor), file});
    if (is_new) continue;
    fail(ErrorKind::bad_file, "{} and {} both hold tensor '{}'; download both from the same revision",
         entry->second.file, file.string(), name);
  }
}

void WeightFiles::add_shards(const fs::path& folder, const std::map<std::string, std::string>& shard_of_tensor) {
  std::map<std::string, std::map<std::string, StoredTensor>> shards;
  for (const auto& [name, shard_name] : shard_of_tensor) {
    const fs::path file = folder / shard_name;
    const auto [shard, is_new] = shards.try_emplace(shard_name);
    if (is_new) shard->second = open(file);
    const auto tensor = shard->second.find(name);
    if (tensor == shard->second.end()) {
      fail(ErrorKind::bad_file, "{} lacks tensor '{}', which {} puts there; download both from the same revision",
           file.string(), name, kSafetensorsIndexFile);
    }
    tensors_.emplace(name, FileTensor{std::move(tensor->second), file});
  }
}

std::map<std::string, StoredTensor> WeightFiles::open(const fs::path& file) {
  std::error_code ignored;
  if (fs::status(file, ignored).type() == fs::file_type::not_found) {
    fail(ErrorKind::bad_file, "{} {}; download it again", file.string(),
         fs::is_symlink(file, ignored) ? "is a link to a file that is missing" : "is missing");
  }
  const Mapping& mapping = files_.emplace_back(std::make_shared<const MappedFile>(file))->mapping();
  reject_lfs_stub(file, {mapping.as<const char>(), mapping.size()});
  return parse_safetensors({mapping.data(), mapping.size()}, file.string());
}

void WeightFiles::drop_resident() const {
  for (const auto& file : files_) file->mapping().drop_resident();
}

}  // namespace quire
