#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/config.h"

struct pcre2_real_code_8;

namespace quire {

/// The modules that a quantisation's config picks out. Wrappers such as `model.language_model.` do not count in a name,
/// because they differ from one checkpoint to the next, and cannot be told from a config.
class ModuleSet {
 public:
  static constexpr std::size_t kMostPatterns = 4096;

  /// Adds a module with all that is inside it, a pattern with `*`, or a regex after `re:`. A name without a layer's
  /// number, such as `mlp.gate`, counts wherever it stands. A bad entry is blamed on `key` of `section`.
  void add(std::string_view entry, const Config& section, std::string_view key);

  /// Adds each entry of the list under `key`, if there is one.
  void add_list(const Config& section, std::string_view key);

  void add_name(std::string_view name);

  bool contains(std::string_view module) const;

 private:
  bool has_name_in(std::string_view bare) const;

  std::set<std::string, std::less<>> from_root_;
  std::set<std::string, std::less<>> anywhere_;
  std::vector<std::string> globs_;
  std::vector<std::shared_ptr<const pcre2_real_code_8>> regexes_;
};

}  // namespace quire
