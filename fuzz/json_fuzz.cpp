// parse_json must accept what the library's own parser accepts, within its limits, and build the same document.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "formats/json.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  try {
    const Json document = parse_json(text, "the input", ErrorKind::bad_request, {.max_depth = 32, .max_values = 1000});
    check(document.dump() == Json::parse(text).dump(), "the document differs from the library's");
  } catch (const Error& error) {
    const bool at_limit = std::string_view(error.what()).find("the limit of") != std::string_view::npos;
    check(at_limit || !Json::accept(text), "valid JSON was refused");
    check(utf8::is_valid(error.what()), "an error message is not valid UTF-8");
  }
  return 0;
}
