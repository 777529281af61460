#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/hub/snapshot.h"

namespace quire::hub {

inline constexpr std::string_view kConfigFile = "config.json";

/// The repository lacks a file that a release in safetensors has. It may yet hold GGUF files.
class NoSafetensors : public Error {
 public:
  explicit NoSafetensors(const std::string& message) : Error(ErrorKind::bad_file, message) {}
};

/// What kind of release some files are, if it is one that Quire cannot read, and the way out. It follows "NAME has".
std::optional<std::string> describe_other_release(const Name& name, const std::vector<std::string>& files);

/// Throws NoSafetensors if a repository's list of files shows that it lacks the weights or a tokenizer.
void require_safetensors_among(const std::vector<std::string>& files, const Name& name);

/// A commit's config.json with its tokenizer and safetensors weights. Every failure is an Error.
class SafetensorsRelease {
 public:
  /// The snapshot holds the config already.
  explicit SafetensorsRelease(Snapshot snapshot) : snapshot_(std::move(snapshot)) {}

  /// Gives config.json, with the files that name its quantisation beside it.
  std::filesystem::path describe(const FetchHooks& hooks);

  /// Gives the folder. The hooks see all that can be known before any weights download.
  std::filesystem::path download(const FetchHooks& hooks);

  const Snapshot& snapshot() const { return snapshot_; }

 private:
  std::vector<std::string> find_weights(const FetchHooks& hooks);
  void fetch_pooling_files(const FetchHooks& hooks);
  void check_download(const std::vector<std::string>& weights, const FetchHooks& hooks);
  std::string read_header(const std::string& file);

  Snapshot snapshot_;
};

/// The files that hold the weights of a snapshot in the cache, or that should.
std::vector<std::string> weight_files_in(const std::filesystem::path& snapshot);

/// The first file that such a snapshot needs and lacks, if any.
std::optional<std::string> first_missing_file(const std::filesystem::path& snapshot);

}  // namespace quire::hub
