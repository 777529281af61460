// The input is SentencePiece's precompiled character map, and also the text that is looked up in it.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "base/utf8.h"
#include "text/bpe/character_map.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    const bpe::CharacterMap map(input);
    for (std::size_t at = 0; at < size; ++at) {
      check(utf8::is_valid(map.find(input.substr(at, 16)).value_or("")), "a replacement is valid UTF-8");
    }
  } catch (const Error& error) {
    check(error.kind() == ErrorKind::bad_file, "a bad map is the file's fault");
  }
  return 0;
}
