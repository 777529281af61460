#include "engine/setup/digest_store.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <ranges>
#include <string>
#include <vector>

#include "kv_transfer/tiers/descriptor.h"

namespace quire {
namespace {

/// It ends with the format's version, which must also change if the same weights get another digest.
constexpr std::string_view kDigestFileStart = "QUIREWD1";
constexpr std::size_t kDigestFileBytes = kDigestFileStart.size() + 2 * sizeof(Digest);

}  // namespace

std::string seal_digest(const Digest& fingerprint, const Digest& digest) {
  const Digest checksum = TaggedHasher().add("fingerprint", fingerprint).add("digest", digest).finish();
  return std::string(kDigestFileStart).append(digest.begin(), digest.end()).append(checksum.begin(), checksum.end());
}

std::optional<Digest> open_digest(const Digest& fingerprint, std::string_view content) {
  if (content.size() != kDigestFileBytes) return std::nullopt;
  Digest digest{};
  std::memcpy(digest.data(), &content[kDigestFileStart.size()], digest.size());
  return content == seal_digest(fingerprint, digest) ? std::optional(digest) : std::nullopt;
}

std::optional<Digest> DigestStore::find(const Digest& fingerprint) const {
  const Descriptor file = tiers::open_private(folder_ / to_hex(fingerprint), O_RDONLY);
  if (!file.is_open()) return std::nullopt;
  std::string content(kDigestFileBytes + 1, '\0');
  content.resize(file.read(content).value_or(0));
  const std::optional<Digest> digest = open_digest(fingerprint, content);
  if (digest) ::futimens(file.get(), nullptr);
  return digest;
}

bool DigestStore::add(const Digest& fingerprint, const Digest& digest) const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  drop_oldest();
  std::string unfinished = (folder_ / "unfinished-XXXXXX").string();
  const Descriptor file(::mkostemp(unfinished.data(), O_CLOEXEC));
  if (!file.is_open()) return false;
  const bool is_added = file.write(seal_digest(fingerprint, digest)) &&
                        ::rename(unfinished.c_str(), (folder_ / to_hex(fingerprint)).c_str()) == 0;
  if (!is_added) ::unlink(unfinished.c_str());
  return is_added;
}

/// It leaves room for one more. What a killed process has left unfinished goes in its turn.
void DigestStore::drop_oldest() const {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> files;
  std::error_code error;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    files.emplace_back(entry->last_write_time(ignored), entry->path());
  }
  std::ranges::sort(files, std::greater());
  for (const auto& [time, path] : files | std::views::drop(kMostFiles - 1)) ::unlink(path.c_str());
}

}  // namespace quire
