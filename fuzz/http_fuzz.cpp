// Reads the input as a request's bytes on the wire.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/strings.h"
#include "server/http/request_reader.h"
#include "server/origins.h"
#include "server/routes.h"

namespace quire {
namespace {

void read_http(std::string_view input, std::size_t piece) {
  using Stage = http::RequestReader::Stage;
  constexpr std::size_t kMaxBody = 1024;
  http::RequestReader reader(kMaxBody);
  std::string inbox;
  while (!input.empty() && reader.stage() != Stage::complete) {
    inbox += input.substr(0, piece);
    input.remove_prefix(std::min(piece, input.size()));
    const Stage before = reader.stage();
    if (reader.feed(inbox)) break;
    if (before == Stage::head && reader.stage() == Stage::body && reader.feed(inbox)) break;
  }
  check(reader.body().size() <= kMaxBody, "a body stays within its limit");

  find_route(reader.head().method, reader.head().path);
  describe_unknown_route(reader.head().path);
  query_parameter(reader.head().query, "model");
  Origins origins;
  origins.screen(reader.head(), {});
  origins.allow("*");
  for (const auto& [name, value] : origins.headers_for(reader.head())) {
    check(value.find_first_of("\r\n") == std::string::npos, "an echoed header stays one line");
  }
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  quire::read_http(input, size);
  quire::read_http(input, 1 + size % 7);
  return 0;
}
