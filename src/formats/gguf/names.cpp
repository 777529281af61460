#include "formats/gguf/names.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <utility>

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
  constexpr auto kHelpers = std::to_array<std::string_view>({"mtp-", "dflash-", "eagle3-", "dspark-", "imatrix"});
  constexpr auto kHelperFolders =
      std::to_array<std::string_view>({"mtp", "dflash", "eagle3", "dspark", "draft", "drafts", "imatrix", "mmproj"});
  const fs::path path = lower_case(file);
  const std::string name = path.filename();
  // The folders of an absolute path are the user's own, not a publisher's.
  const fs::path folders = path.is_relative() ? path.parent_path() : "";
  const auto holds_helpers = [&](const fs::path& folder) {
    return std::ranges::count(kHelperFolders, folder.native()) > 0;
  };
  return name.ends_with(kExtension) && name.find("mmproj") == std::string::npos && !name.ends_with("imatrix.gguf") &&
         std::ranges::none_of(kHelpers, [&](std::string_view start) { return name.starts_with(start); }) &&
         std::none_of(folders.begin(), folders.end(), holds_helpers);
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

/// In lower case, and without the number of a part: two quantisations are seldom split alike.
std::set<std::string> words_of(const std::string& file) {
  const std::optional<Split> split = split_of(file);
  const std::string name = lower_case(split ? split->stem + std::string(kExtension) : file);
  std::set<std::string> words;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::min(name.find_first_of(kSeparators, at), name.size());
    words.insert(name.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

/// Such a file may be a model of its own, so it is passed over only beside one that is not.
bool speaks_of_drafts(const std::string& name) {
  constexpr auto kWords = std::to_array<std::string_view>({"draft", "dflash", "dspark", "eagle3"});
  return std::ranges::any_of(words_of(name), [&](const std::string& word) {
    return std::ranges::any_of(kWords, [&](std::string_view start) { return word.starts_with(start); });
  });
}

std::vector<std::string> without_drafts(std::vector<std::string> models) {
  if (!std::ranges::all_of(models, speaks_of_drafts)) std::erase_if(models, speaks_of_drafts);
  return models;
}

std::vector<std::string> with_tag(const std::vector<std::string>& models, std::string_view tag) {
  std::vector<std::string> tagged = speaks_of_drafts(std::string(tag)) ? models : without_drafts(models);
  std::erase_if(tagged, [&](const std::string& name) { return !has_tag(name, lower_case(tag)); });
  return tagged;
}

std::string_view default_tag(const std::vector<std::string>& models) {
  const bool has_only_second = with_tag(models, kDefaultTag).empty() && !with_tag(models, kSecondDefaultTag).empty();
  return has_only_second ? kSecondDefaultTag : kDefaultTag;
}

/// The last word of a file's name that is a type of tensor, such as IQ2_S or BF16, with Unsloth's UD- before it. It may
/// be empty.
std::string type_in_name(const std::string& model) {
  constexpr auto kLetters = std::to_array<std::string_view>({"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"});
  const std::string name = fs::path(model).filename();
  const std::string lower = lower_case(name);
  std::string type;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t end = std::min(name.find_first_of(kSeparators, at), name.size());
    const std::size_t digit = name.find_first_of("0123456789", at);
    if (digit < end && std::ranges::count(kLetters, lower.substr(at, digit - at)) > 0) {
      const std::size_t start = lower.substr(0, at).ends_with("-ud-") ? at - 3 : at;
      type = name.substr(start, end - start);
    }
    at = end + 1;
  }
  return type;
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
  std::string first_part = parts_of(std::string(tag)).front();
  if (std::ranges::count(models, first_part) > 0) return first_part;
  const std::vector<std::string> tagged = with_tag(models, first_part);
  if (tagged.empty()) return std::nullopt;
  const std::string& plainest = *std::ranges::min_element(
      tagged, {}, [](const std::string& name) { return std::pair(words_of(name).size(), name.size()); });
  const auto only_adds = [&](const std::string& other) {
    return std::ranges::includes(words_of(other), words_of(plainest));
  };
  return std::ranges::all_of(tagged, only_adds) ? std::optional(plainest) : std::nullopt;
}

std::optional<std::string> find_default(const std::vector<std::string>& models) {
  const std::vector<std::string> candidates = without_drafts(models);
  return candidates.size() == 1 ? candidates.front() : find_tagged(models, default_tag(models));
}

std::string tag_of(const std::string& model, const std::vector<std::string>& models) {
  const std::string type = type_in_name(model);
  return !type.empty() && find_tagged(models, type) == model ? type : model;
}

std::string choose(const std::vector<std::string>& models, std::string_view tag, std::string_view holder,
                   std::string_view way_out) {
  constexpr std::ptrdiff_t kMostListed = 40;
  if (models.empty()) fail(ErrorKind::bad_file, "{} has no GGUF model", holder);
  if (std::optional<std::string> model = tag.empty() ? find_default(models) : find_tagged(models, tag)) {
    return *std::move(model);
  }
  const std::string_view sought = tag.empty() ? default_tag(models) : tag;
  const bool several = !with_tag(models, sought).empty();
  fail(ErrorKind::bad_file, "{} has {} {}{} file; {}: {}{}", holder, several ? "more than one" : "no", sought,
       tag.empty() && !several ? fmt::format(" or {}", kSecondDefaultTag) : "", way_out,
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
