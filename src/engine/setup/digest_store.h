#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/hash.h"

namespace quire {

/// The bytes of a DigestStore's file.
std::string seal_digest(const Digest& fingerprint, const Digest& digest);

/// Nothing unless `content` is exactly what `seal_digest` makes for that fingerprint.
std::optional<Digest> open_digest(const Digest& fingerprint, std::string_view content);

/// The digests that earlier processes have computed, by their weights' fingerprints: a small file for each, in a folder
/// that any number of processes may share. What is damaged is a miss, and what cannot be written is left out.
/// docs/internals/kv-transfer.md has the format.
class DigestStore {
 public:
  /// Beyond these, the least recently used are deleted.
  static constexpr std::size_t kMostFiles = 256;

  explicit DigestStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  std::optional<Digest> find(const Digest& fingerprint) const;

  /// Gives false if it could not.
  [[nodiscard]] bool add(const Digest& fingerprint, const Digest& digest) const;

 private:
  void drop_oldest() const;

  std::filesystem::path folder_;
};

}  // namespace quire
