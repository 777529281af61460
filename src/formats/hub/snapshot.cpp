#include "formats/hub/snapshot.h"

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

bool Snapshot::fetch(std::string_view file, const FetchHooks& hooks) {
  if (has(file)) return true;
  if (cache_.is_marked_absent(commit_, file)) return false;
  const RemoteFile found = remote_.look_up(commit_, file);
  if (found.exists) store(found, hooks);
  if (!found.exists && found.commit == commit_) mark_absent(file);
  return found.exists;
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
