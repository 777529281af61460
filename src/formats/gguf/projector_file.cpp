#include "formats/gguf/projector_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/gguf/names.h"

namespace quire::gguf {
namespace {

namespace fs = std::filesystem;

using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, at), text.size());
    if (end > at) words.emplace_back(text.substr(at, end - at));
    at = end + 1;
  }
  return words;
}

bool starts_type(std::string_view word) {
  constexpr auto kLetters = std::to_array<std::string_view>({"q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"});
  const std::size_t digit = word.find_first_of("0123456789");
  return digit != std::string_view::npos && std::ranges::count(kLetters, word.substr(0, digit)) > 0;
}

/// The words that say which model a file is of: "mmproj-Tiny_2B-Q8_0.gguf" gives {"tiny", "2b"}.
Words subject_of(const std::string& file) {
  constexpr auto kFillers = std::to_array<std::string_view>({"mmproj", "model", "ud", "i1", "imat"});
  Words subject;
  for (const std::string& word : split(plain_stem(file), "-. ")) {
    for (const std::string& piece : split(word, "_")) {
      if (starts_type(piece)) break;
      if (std::ranges::count(kFillers, piece) == 0) subject.push_back(piece);
    }
  }
  return subject;
}

/// Where a model's projector may lie, nearest first. Publishers put the parts of each type in a folder named for it.
std::vector<fs::path> homes_of(const fs::path& model) {
  const fs::path folder = model.parent_path();
  const std::string name = lower_case(folder.filename().string());
  if (name.empty() || !plain_stem(model).ends_with(name)) return {folder};
  return {folder, folder.parent_path()};
}

const std::string& most_exact(const std::vector<std::string>& projectors) {
  const auto rank = [](const std::string& file) {
    constexpr auto kTypes = std::to_array<std::string_view>({"bf16", "f16", "f32", "q8_0"});
    const std::string stem = plain_stem(file);
    const auto is_named = [&](std::string_view type) { return stem.find(type) != std::string::npos; };
    return std::pair(std::ranges::find_if(kTypes, is_named) - kTypes.begin(), file);
  };
  return *std::ranges::min_element(projectors, {}, rank);
}

bool have_one_subject(const std::vector<std::string>& files) {
  return std::ranges::adjacent_find(files, std::not_equal_to(), subject_of) == files.end();
}

}  // namespace

std::optional<std::string> projector_among(const std::vector<std::string>& files, const std::string& model) {
  for (const fs::path& home : homes_of(model)) {
    std::vector<std::string> near = projectors_among(files);
    std::erase_if(near, [&](const std::string& file) { return fs::path(file).parent_path() != home; });
    if (near.empty()) continue;

    std::vector<std::string> named = near;
    std::erase_if(named, [&](const std::string& file) { return subject_of(file) != subject_of(model); });
    if (!named.empty()) return most_exact(named);

    std::vector<std::string> models = models_among(files);
    std::erase_if(models, [&](const std::string& file) { return std::ranges::count(homes_of(file), home) == 0; });
    models.push_back(model);
    if (have_one_subject(models) && have_one_subject(near)) return most_exact(near);

    // Those that are named for another model here leave no doubt.
    std::erase_if(near, [&](const std::string& file) {
      return std::ranges::find(models, subject_of(file), subject_of) != models.end();
    });
    if (!near.empty()) {
      warn_of_text_only(fmt::format("the names do not tell whether {} belongs to {}; if so, give it with --mmproj",
                                    most_exact(near), model));
    }
    break;
  }
  return std::nullopt;
}

std::optional<fs::path> projector_beside(const fs::path& model) {
  // Links are not followed: the hub's cache keeps the names in them.
  std::error_code ignored;
  const fs::path whole = fs::absolute(model, ignored);
  const fs::path top = homes_of(whole).back();
  std::vector<std::string> files = files_under(top, 1);
  for (std::string& file : files) file = top / file;
  return projector_among(files, whole);
}

bool is_projector(const Metadata& metadata) {
  return metadata.find<std::string_view>("general.architecture") == "clip";
}

void refuse_projector(const Metadata& metadata) {
  if (!is_projector(metadata)) return;
  fail(ErrorKind::bad_file, "{} is a projector for images, not a model; give its model as MODEL, and it as --mmproj",
       metadata.source());
}

void warn_of_text_only(std::string_view reason) {
  log::warning("the model will read only text: {}", reason);
}

}  // namespace quire::gguf
