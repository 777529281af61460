#include "formats/hub/snapshot.h"

#include <algorithm>

#include "base/files.h"
#include "formats/gguf/header.h"
#include "formats/safetensors.h"

namespace quire::hub {

namespace fs = std::filesystem;

bool looks_whole(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return false;
  const bool is_gguf = file.extension() == ".gguf";
  if (!is_gguf && file.extension() != ".safetensors") return true;
  try {
    const Mapping content = map_file(file);
    const std::span<const std::byte> bytes(content.data(), content.size());
    if (is_gguf) return gguf::parse_header(bytes, file.string()).end_of_tensors() <= bytes.size();
    parse_safetensors(bytes, file.string());
    return true;
  } catch (const Error&) {
    return false;
  }
}

const RemoteFile& Snapshot::look_up(std::string_view file) {
  if (const auto known = answers_.find(file); known != answers_.end()) return known->second;
  RemoteFile found = cache_.is_marked_absent(commit_, file) ? RemoteFile() : remote_.look_up(commit_, file);
  if (!found.exists && found.commit == commit_) mark_absent(file);
  return answers_.emplace(file, std::move(found)).first->second;
}

bool Snapshot::offers(std::string_view file) {
  return has(file) || look_up(file).exists;
}

std::uint64_t Snapshot::require_room(const std::vector<std::string>& files) {
  const auto size_or_zero = [](const fs::path& path) {
    std::error_code absent;
    const std::uintmax_t size = fs::file_size(path, absent);
    return absent ? 0 : size;
  };
  std::uint64_t needed = 0;
  for (const std::string& name : files) {
    if (has(name)) continue;
    const RemoteFile& file = look_up(name);
    if (!file.exists || !file.size || size_or_zero(cache_.blob(file.etag)) == file.size) continue;
    const std::uint64_t rest = *file.size - std::min(*file.size, size_or_zero(cache_.partial_blob(file.etag)));
    needed += std::min(rest, UINT64_MAX - needed);
  }
  require_disk_space(folder(), needed);
  return needed;
}

bool Snapshot::fetch(std::string_view file, const FetchHooks& hooks) {
  if (has(file)) return true;
  const RemoteFile& found = look_up(file);
  if (found.exists) store(found, hooks);
  return found.exists;
}

void Snapshot::require(std::string_view file, const FetchHooks& hooks) {
  if (!fetch(file, hooks)) {
    fail(ErrorKind::bad_file, "{} lists {}, but does not give it; check HF_ENDPOINT", name().text(), file);
  }
}

void Snapshot::store(const RemoteFile& file, const FetchHooks& hooks) {
  AppendFile guard(cache_.lock(file.etag));
  guard.lock();
  const fs::path blob = cache_.blob(file.etag);
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(blob, absent);
  if (absent || size != file.size.value_or(size)) {
    AppendFile partial(cache_.partial_blob(file.etag));
    remote_.download(file, partial, [&](std::uint64_t done_bytes, std::uint64_t total_bytes) {
      if (hooks.on_progress) hooks.on_progress({file.name, done_bytes, total_bytes});
    });
    partial.publish(blob);
  }
  cache_.link(commit_, file.name, file.etag);
}

}  // namespace quire::hub
