#include "base/files.h"

#include <array>
#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  fail(ErrorKind::bad_file, "cannot read {}: {}", path.string(), std::generic_category().message(errno));
}

std::string with_unix_newlines(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = text.find("\r\n"); at != std::string_view::npos; at = text.find("\r\n")) {
    result += text.substr(0, at);
    text.remove_prefix(at + 1);
  }
  result += text;
  return result;
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) ::close(value_);
}

std::optional<std::size_t> Descriptor::read(std::span<char> buffer) const {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = ::read(value_, &buffer[done], buffer.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) done += count;
  }
  return done;
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(value_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

Mapping map_file(const std::filesystem::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::bad_file, "{} is not a regular file", path.string());
  return Mapping::of_file(file.get(), static_cast<std::size_t>(status.st_size));
}

std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) fail_to_read(path);
  std::string content;
  std::array<char, 65536> piece{};
  for (std::optional count = piece.size(); count == piece.size();) {
    count = file.read(piece);
    if (!count) fail_to_read(path);
    content.append(piece.data(), *count);
    if (content.size() > max_bytes) {
      fail(ErrorKind::bad_file, "{} is larger than the limit of {}", path.string(), format_size(max_bytes));
    }
  }

  const std::string_view text = without_bom(content, path.string());
  reject_lfs_stub(path, text);
  return with_unix_newlines(text);
}

std::string_view without_bom(std::string_view text, std::string_view source) {
  // Without a mark, UTF-16 shows by the zero beside each of its first letters.
  const auto has_zeros_at = [&](std::size_t at) {
    return text.size() >= 4 && text[at] == 0 && text[at + 2] == 0 && text[1 - at] != 0;
  };
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || has_zeros_at(0) || has_zeros_at(1)) {
    fail(ErrorKind::bad_file, "{} is UTF-16; save it as UTF-8", source);
  }
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void reject_lfs_stub(const std::filesystem::path& path, std::string_view content) {
  if (content.starts_with("version https://git-lfs.")) {
    fail(ErrorKind::bad_file, "{} is a Git LFS stub, not the file itself; run `git lfs pull` in its folder",
         path.string());
  }
}

}  // namespace quire
