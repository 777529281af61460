#pragma once

#include <string>
#include <string_view>

namespace quire::hub {

inline constexpr std::string_view kMainBranch = "main";

/// Whether `text` is a whole Git hash: 40 lower-case hexadecimal digits.
bool is_git_hash(std::string_view text);

/// Whether MODEL is a path. One that ends in .gguf counts even if nothing is there, so that it is reported as missing.
bool is_local(std::string_view model);

bool is_repository_name(std::string_view name);

/// A model on the hub. Its repository and revision are safe to use as paths in the cache.
struct Name {
  /// Reads `owner/name[@REVISION][:TAG]`, the same after `hf.co/`, or the address of a model's page or file on Hugging
  /// Face or at `endpoint`. Throws Error(bad_file).
  static Name parse(std::string_view model, std::string_view endpoint);

  /// Throws Error(bad_file) unless `text` could be a branch, tag or commit.
  void set_revision(std::string_view text);

  /// The branch, tag or commit to ask for.
  std::string ref() const { return revision.empty() ? std::string(kMainBranch) : revision; }

  /// Such a repository may hold a config.json too, which then says little or speaks of other weights.
  bool suggests_gguf() const;

  /// In the first form that `parse` reads.
  std::string text() const;

  std::string repository;
  std::string revision;  ///< Empty if none was given.
  std::string tag;       ///< Picks a GGUF file. Empty if none was given.
};

}  // namespace quire::hub
