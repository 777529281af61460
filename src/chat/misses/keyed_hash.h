#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/hash.h"
#include "base/random.h"

namespace quire {

/// Hashes under a random key, which never leaves the process. Nor do the hashes.
class KeyedHash {
 public:
  /// Of nothing, for `extend`.
  static constexpr std::uint64_t kEmpty = 1;

  std::uint64_t of(std::string_view text) const {
    Hasher hasher;
    hasher.add({reinterpret_cast<const char*>(key_.data()), sizeof key_});
    hasher.add(text);
    std::uint64_t hash = 0;
    std::memcpy(&hash, hasher.finish().data(), sizeof hash);
    return hash;
  }

  /// For lists that grow: a polynomial at a secret point, modulo a prime. So every prefix has a hash at no extra cost.
  std::uint64_t extend(std::uint64_t hash, std::uint64_t item) const {
    const __uint128_t sum = __uint128_t{hash} * point_ + (item & kPrime);
    const auto folded = static_cast<std::uint64_t>((sum & kPrime) + (sum >> kBits));
    return (folded & kPrime) + (folded >> kBits);
  }

  std::uint64_t extend(std::uint64_t hash, std::string_view text) const {
    for (const char letter : text) hash = extend(hash, static_cast<unsigned char>(letter));
    return hash;
  }

 private:
  static constexpr int kBits = 61;
  static constexpr std::uint64_t kPrime = (std::uint64_t{1} << kBits) - 1;

  std::array<std::uint64_t, 2> key_{random_bits(), random_bits()};
  std::uint64_t point_ = random_bits() % kPrime;
};

}  // namespace quire
