// Any text, as the name or address of a model, must be refused or lead to no path outside its folder in the cache.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/hub/cache.h"
#include "formats/hub/name.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string input(reinterpret_cast<const char*>(data), size);
  for (const std::string_view start : {"", "owner/name", "https://hf.co/", "hf.co/owner/name/blob/"}) {
    try {
      const hub::Name name = hub::Name::parse(std::string(start) + input, "http://mirror");
      const hub::RepositoryCache cache("/cache", name.repository);
      const std::filesystem::path ref = cache.ref_file(name.ref());
      check(cache.folder().parent_path() == "/cache", "a repository left the cache");
      check(ref.native().starts_with(cache.folder().native()) && ref == ref.lexically_normal(),
            "a revision left its repository");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is the right answer to a bad name.
    }
  }
  return 0;
}
