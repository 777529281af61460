#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/config.h"
#include "formats/safetensors.h"

namespace quire {
namespace {

void parse_file(std::string_view content) {
  const std::span<const std::byte> file = std::as_bytes(std::span(content));
  for (const auto& [name, tensor] : parse_safetensors(file, "input")) {
    check(tensor.bytes.data() >= file.data() && tensor.bytes.data() + tensor.bytes.size() <= file.data() + file.size(),
          "a tensor lies outside its file");
  }
}

/// Takes the text up to the last brace as the header, so that a mutation need not also hit on its length.
void parse_header_and_data(std::string_view content) {
  const std::uint64_t length = content.rfind('}') + 1;
  parse_file(std::string(reinterpret_cast<const char*>(&length), sizeof length).append(content));
}

void parse_index(std::string_view content) {
  for (const auto& [tensor, shard] : parse_safetensors_index(content, "input")) {
    const std::filesystem::path path = ("model" / std::filesystem::path(shard)).lexically_normal();
    check(*path.begin() == "model", "a shard lies outside its folder");
  }
}

void parse_config(std::string_view content) {
  const Config config = Config::parse(content, "input");
  for (const std::string& key : config.keys()) config.find<std::vector<int>>(key);
}

}  // namespace
}  // namespace quire

/// Reads the input as each kind of file that describes a safetensors model.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  for (const auto parse : {parse_file, parse_header_and_data, parse_index, parse_config}) {
    try {
      parse({reinterpret_cast<const char*>(data), size});
    } catch (const Error& error) {
      check(error.kind() == ErrorKind::bad_file, "a bad file gave another kind of error");
    }
  }
  return 0;
}
