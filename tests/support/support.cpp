#include "support/support.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace quire::testing {

std::filesystem::path fixture(std::string_view relative) {
  const char* moved = std::getenv("QUIRE_FIXTURES");
  return std::filesystem::path(moved != nullptr ? moved : QUIRE_FIXTURES) / relative;
}

std::optional<std::filesystem::path> samples() {
  const char* folder = std::getenv("QUIRE_SAMPLES");
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return folder;
}

bool long_tests() {
  return std::getenv("QUIRE_LONG_TESTS") != nullptr;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "quire-test-XXXXXX";
  check(::mkdtemp(pattern.data()) != nullptr, "cannot create a scratch folder");
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::write(std::string_view name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace quire::testing
