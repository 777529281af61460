#include "formats/weight_files.h"

#include <algorithm>
#include <utility>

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

/// The weights of a folder without an index.
fs::path single_file(const fs::path& folder, const std::vector<std::string>& names) {
  if (std::ranges::count(names, kSafetensorsFile) > 0) return folder / kSafetensorsFile;
  std::vector<std::string> found = names;
  std::erase_if(found, [](const std::string& name) { return !name.ends_with(".safetensors"); });
  if (found.empty()) reject_other_formats(folder, names);

  const std::string& first = found.front();
  const bool is_one_of_several = first.find("-of-") != std::string::npos && !first.ends_with("00001.safetensors");
  if (found.size() > 1 || is_one_of_several) {
    fail(ErrorKind::bad_file, "{} holds {}{} but no {}; download that too, or name the weights {}", folder.string(),
         first, found.size() > 1 ? " and others" : "", kSafetensorsIndexFile, kSafetensorsFile);
  }
  return folder / first;
}

}  // namespace

WeightFiles::WeightFiles(const fs::path& folder) {
  const std::vector<std::string> names = names_in(folder);
  if (std::ranges::count(names, kSafetensorsIndexFile) > 0) {
    add_shards(folder / kSafetensorsIndexFile);
    return;
  }
  const fs::path file = single_file(folder, names);
  for (auto& [name, tensor] : open(file)) tensors_.emplace(name, FileTensor{std::move(tensor), file});
}

void WeightFiles::add_shards(const fs::path& index) {
  const std::string text = read_text_file(index, JsonLimits{}.max_bytes);
  std::map<std::string, std::map<std::string, StoredTensor>> shards;
  for (const auto& [name, shard_name] : parse_safetensors_index(text, index.string())) {
    const fs::path file = index.parent_path() / shard_name;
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
  const Mapping& mapping = files_.emplace_back(map_file(file));
  reject_lfs_stub(file, {mapping.as<const char>(), mapping.size()});
  return parse_safetensors({mapping.data(), mapping.size()}, file.string());
}

void WeightFiles::drop_resident() const {
  for (const Mapping& file : files_) file.drop_resident();
}

}  // namespace quire
