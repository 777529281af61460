// Any text is a list of named entries, or an error that names its line.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "cli/config_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  try {
    for (const cli::ConfigEntry& entry : cli::parse_config({reinterpret_cast<const char*>(data), size}, "the input")) {
      check(!entry.name.empty() && entry.line > 0, "an entry has no name or no line");
    }
  } catch (const Error& error) {
    check(std::string_view(error.what()).starts_with("the input, line "), "an error does not name its line");
  }
  return 0;
}
