#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace quire::testing {

/// A path under tests/fixtures, or under QUIRE_FIXTURES where the tests run away from the source.
std::filesystem::path fixture(std::string_view relative);

/// The folder of published configs and templates that QUIRE_SAMPLES names. Without it, a test skips and says so.
std::optional<std::filesystem::path> samples();

/// Whether QUIRE_LONG_TESTS asks for the full-length forms of the simulation and the endurance test.
bool long_tests();

/// The message of the quire::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// An empty folder that is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  /// Writes a file, and any folders above it.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace quire::testing
