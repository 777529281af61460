#include "backend/vulkan/shader_code.h"

namespace quire::vulkan {

// `precise` marks everything but the FMAs, which a driver would then be free to split in one place and not in another.
SpirV shader_code(std::string_view name) {
  constexpr std::size_t kHeaderWords = 5;
  constexpr std::uint32_t kOpExtInst = 12;
  constexpr std::uint32_t kOpDecorate = 71;
  constexpr std::uint32_t kFma = 50;
  constexpr std::uint32_t kNoContraction = 42;

  // An instruction's first word has its length above its opcode. Every shader has some decoration.
  SpirV code = compiled_shaders().at(name);
  SpirV marks;
  std::size_t decorations = 0;
  for (std::size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
    const std::uint32_t opcode = code[at] & 0xFFFF;
    if (opcode == kOpDecorate) decorations = at;
    if (opcode == kOpExtInst && code[at + 4] == kFma) {
      marks.insert(marks.end(), {3 << 16 | kOpDecorate, code[at + 2], kNoContraction});
    }
  }
  code.insert(code.begin() + static_cast<std::ptrdiff_t>(decorations), marks.begin(), marks.end());
  return code;
}

}  // namespace quire::vulkan
