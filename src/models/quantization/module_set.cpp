#include "models/quantization/module_set.h"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>
#include <fnmatch.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace quire {
namespace {

std::string_view without_wrappers(std::string_view module) {
  while (module.starts_with("model.") || module.starts_with("language_model.")) {
    module.remove_prefix(module.find('.') + 1);
  }
  return module;
}

/// As Python's `re.match`. A regex that backtracks out of all proportion to a module's name does not match it.
bool regex_matches(const pcre2_code& regex, const std::string& module) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(pcre2_match_data_create(1, nullptr),
                                                                                 pcre2_match_data_free);
  return pcre2_match(&regex, reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0, 0, data.get(), nullptr) >=
         0;
}

}  // namespace

void ModuleSet::add(std::string_view entry, const Config& section, std::string_view key) {
  if (entry.starts_with("re:")) {
    const std::string source = fmt::format("(*LIMIT_MATCH=20000){}", entry.substr(3));
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* regex = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_ANCHORED,
                                      &error, &offset, nullptr);
    if (regex == nullptr) section.reject(key, fmt::format("has '{:.100}', which is not a valid regex", entry));
    regexes_.emplace_back(regex, pcre2_code_free);
  } else if (entry.find('*') != std::string_view::npos) {
    globs_.emplace_back(without_wrappers(entry));
  } else {
    add_name(entry);
  }
  if (regexes_.size() + globs_.size() > kMostPatterns) {
    section.reject(key, fmt::format("has more than {} patterns", kMostPatterns));
  }
}

void ModuleSet::add_list(const Config& section, std::string_view key) {
  for (const std::string& entry : section.get<std::vector<std::string>>(key, {})) add(entry, section, key);
}

void ModuleSet::add_name(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  const auto starts_number = [](char before, unsigned char letter) {
    return before == '.' && std::isdigit(letter) != 0;
  };
  const bool numbered = std::ranges::adjacent_find(name, starts_number) != name.end();
  (numbered ? from_root_ : anywhere_).emplace(without_wrappers(name));
}

bool ModuleSet::has_name_in(std::string_view bare) const {
  constexpr std::size_t kNone = std::string_view::npos;
  for (std::string_view outer = bare;; outer = outer.substr(0, outer.rfind('.'))) {
    if (from_root_.contains(outer)) return true;
    for (std::string_view inner = outer;; inner.remove_prefix(inner.find('.') + 1)) {
      if (anywhere_.contains(inner)) return true;
      if (inner.find('.') == kNone) break;
    }
    if (outer.find('.') == kNone) return false;
  }
}

bool ModuleSet::contains(std::string_view module) const {
  const std::string bare(without_wrappers(module));
  const auto fits_glob = [&](const std::string& glob) { return fnmatch(glob.c_str(), bare.c_str(), 0) == 0; };
  if (has_name_in(bare) || std::ranges::any_of(globs_, fits_glob)) return true;
  if (regexes_.empty()) return false;

  // A regex cannot be stripped of its wrappers, so the name is given each that it might have had.
  std::vector<std::string> names{std::string(module)};
  if (module.starts_with("model.layers.")) {
    names.insert(names.end(), {"model.language_model." + bare, "language_model.model." + bare});
  } else if (module != "model." + bare) {
    names.push_back("model." + bare);
  } else {
    names.push_back(bare);
  }
  return std::ranges::any_of(regexes_, [&](const auto& regex) {
    return std::ranges::any_of(names, [&](const std::string& name) { return regex_matches(*regex, name); });
  });
}

}  // namespace quire
