#include "base/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include <sys/stat.h>

#include "base/error.h"
#include "base/units.h"

namespace quire {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  fail(ErrorKind::bad_file, "cannot read {}: {}", path.string(), std::generic_category().message(errno));
}

File open_for_reading(const std::filesystem::path& path) {
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_to_read(path);
  return file;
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

Mapping map_file(const std::filesystem::path& path) {
  const File file = open_for_reading(path);
  struct stat status{};
  if (::fstat(::fileno(file.get()), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::bad_file, "{} is not a regular file", path.string());
  return Mapping::of_file(::fileno(file.get()), static_cast<std::size_t>(status.st_size));
}

std::string read_text_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const File file = open_for_reading(path);
  std::string content;
  std::array<char, 65536> piece{};
  while (const std::size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
    content.append(piece.data(), count);
    if (content.size() > max_bytes) {
      fail(ErrorKind::bad_file, "{} is larger than the limit of {}", path.string(), format_size(max_bytes));
    }
  }
  if (std::ferror(file.get()) != 0) fail_to_read(path);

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
