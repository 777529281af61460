#include "base/random.h"

#include <unistd.h>

#include "base/error.h"

namespace quire {

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  check(getentropy(&bits, sizeof bits) == 0, "the system supplies entropy");
  return bits;
}

std::string random_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:016x}", prefix, random_bits(), random_bits());
}

}  // namespace quire
