#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace quire {

void panic(std::string_view reason, std::source_location where) {
  fmt::print(stderr, "quire: broken invariant at {}:{}: {}\n", where.file_name(), where.line(), reason);
  std::abort();
}

}  // namespace quire
