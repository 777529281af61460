#include "formats/gguf/names.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include <fmt/format.h>

#include "base/error.h"
#include "base/strings.h"
#include "formats/gguf/header.h"

namespace quire::gguf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kSeparators = "-./";

struct Split {
  std::string stem;
  int count = 0;

  std::string part(int number) const { return fmt::format("{}-{:05}-of-{:05}{}", stem, number, count, kExtension); }
};

std::optional<Split> split_of(const std::string& name) {
  constexpr std::string_view kForm = "-#####-of-#####.gguf";
  if (name.size() < kForm.size()) return std::nullopt;
  const std::string ending = name.substr(name.size() - kForm.size());
  const auto fits = [](char form, char letter) {
    return form == '#' ? letter >= '0' && letter <= '9' : form == letter;
  };
  if (!std::ranges::equal(kForm, ending, fits)) return std::nullopt;
  const int number = std::stoi(ending.substr(kForm.find('#')));
  const int count = std::stoi(ending.substr(kForm.rfind('-') + 1));
  if (number < 1 || number > count || count > kMaxParts) return std::nullopt;
  return Split{name.substr(0, name.size() - kForm.size()), count};
}

bool is_model(const std::string& file) {
  constexpr std::array kHelpers{"mtp-", "dflash-", "eagle3-", "dspark-", "imatrix"};
  const std::string name = lower_case(fs::path(file).filename().string());
  return name.ends_with(kExtension) && name.find("mmproj") == std::string::npos && !name.ends_with("imatrix.gguf") &&
         std::ranges::none_of(kHelpers, [&](std::string_view start) { return name.starts_with(start); });
}

/// An underscore may precede a tag, but cannot follow it: Q4_K is not Q4_K_M.
bool has_tag(const std::string& name, const std::string& tag) {
  const std::string text = fmt::format("/{}/", lower_case(name));
  for (std::size_t at = text.find(tag, 1); at != std::string::npos; at = text.find(tag, at + 1)) {
    const bool starts = text[at - 1] == '_' || kSeparators.find(text[at - 1]) != std::string_view::npos;
    if (starts && kSeparators.find(text[at + tag.size()]) != std::string_view::npos) return true;
  }
  return false;
}

std::multiset<std::string> words_of(const std::string& name) {
  std::multiset<std::string> words;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::min(name.find_first_of(kSeparators, at), name.size());
    words.insert(name.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

bool starts_as_gguf(const fs::path& file) {
  std::error_code ignored;
  std::string start(kMagic.size(), '\0');
  if (fs::is_regular_file(file, ignored)) std::ifstream(file).read(start.data(), std::ssize(start));
  return start == kMagic;
}

}  // namespace

std::vector<std::string> parts_of(const std::string& name) {
  const std::optional<Split> split = split_of(name);
  if (!split) return {name};
  std::vector<std::string> parts;
  for (int number = 1; number <= split->count; ++number) parts.push_back(split->part(number));
  return parts;
}

std::vector<std::string> models_among(const std::vector<std::string>& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    const std::optional<Split> split = split_of(file);
    if (is_model(file)) models.insert(split ? split->part(1) : file);
  }
  return {models.begin(), models.end()};
}

std::vector<std::string> projectors_among(const std::vector<std::string>& files) {
  std::set<std::string> projectors;
  for (const std::string& file : files) {
    const bool is_whole = lower_case(file).ends_with(kExtension) && !split_of(file);
    if (is_whole && plain_stem(file).find("mmproj") != std::string::npos) projectors.insert(file);
  }
  return {projectors.begin(), projectors.end()};
}

std::string plain_stem(const std::string& file) {
  const std::string name = lower_case(fs::path(file).filename().string());
  if (const std::optional<Split> split = split_of(name)) return split->stem;
  return name.ends_with(kExtension) ? name.substr(0, name.size() - kExtension.size()) : name;
}

std::optional<std::string> find_tagged(const std::vector<std::string>& models, std::string_view tag) {
  std::vector<std::string> tagged = models;
  std::erase_if(tagged, [&](const std::string& name) { return !has_tag(name, lower_case(tag)); });
  if (tagged.empty()) return std::nullopt;
  const std::string& shortest = *std::ranges::min_element(tagged, {}, &std::string::size);
  const auto only_adds = [&](const std::string& other) {
    return std::ranges::includes(words_of(other), words_of(shortest));
  };
  return std::ranges::all_of(tagged, only_adds) ? std::optional(shortest) : std::nullopt;
}

std::string choose(const std::vector<std::string>& models, std::string_view tag, std::string_view holder,
                   std::string_view way_out) {
  constexpr std::ptrdiff_t kMostListed = 40;
  if (models.empty()) fail(ErrorKind::bad_file, "{} has no GGUF model", holder);
  if (tag.empty() && models.size() == 1) return models.front();
  if (tag.empty()) tag = kDefaultTag;
  if (std::optional<std::string> model = find_tagged(models, tag)) return *std::move(model);
  const bool several =
      std::ranges::any_of(models, [&](const std::string& name) { return has_tag(name, lower_case(tag)); });
  fail(ErrorKind::bad_file, "{} has {} {} file; {}: {}{}", holder, several ? "more than one" : "no", tag, way_out,
       fmt::join(models.begin(), models.begin() + std::min(std::ssize(models), kMostListed), ", "),
       std::ssize(models) > kMostListed ? " and more" : "");
}

std::vector<std::string> files_under(const fs::path& folder, int depth) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with('.')) continue;
    if (!entry->is_directory(ignored)) {
      files.push_back(name);
    } else if (depth > 0) {
      for (const std::string& inner : files_under(entry->path(), depth - 1)) {
        files.push_back(fmt::format("{}/{}", name, inner));
      }
    }
  }
  return files;
}

std::optional<fs::path> locate(const fs::path& model) {
  std::error_code ignored;
  if (!fs::is_directory(model, ignored)) {
    return lower_case(model.string()).ends_with(kExtension) || starts_as_gguf(model) ? std::optional(model)
                                                                                     : std::nullopt;
  }
  const auto is_safetensors = [](const std::string& file) { return file.find(".safetensors") != std::string::npos; };
  if (std::ranges::any_of(files_under(model, 0), is_safetensors)) return std::nullopt;
  const std::vector<std::string> models = models_among(files_under(model, 1));
  if (models.empty()) return std::nullopt;
  return model / choose(models, "", model.string(), "give the path of one of these");
}

}  // namespace quire::gguf
