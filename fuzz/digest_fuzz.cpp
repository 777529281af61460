// A remembered digest opens only if it is the very one that was sealed, and only under its own fingerprint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>

#include "base/error.h"
#include "engine/setup/digest_store.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  Digest fingerprint{};  // That of the fixture, which is a seed.
  std::iota(fingerprint.begin(), fingerprint.end(), 0);
  if (const std::optional<Digest> opened = open_digest(fingerprint, input)) {
    check(seal_digest(fingerprint, *opened) == input, "a changed digest opens");
  }

  Digest digest{};
  std::copy_n(data, std::min(size, digest.size()), digest.begin());
  const std::string sealed = seal_digest(fingerprint, digest);
  check(open_digest(fingerprint, sealed) == digest, "a sealed digest does not open");
  check(open_digest(digest, sealed).has_value() == (digest == fingerprint), "a digest opens under another fingerprint");
  return 0;
}
