#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct evp_md_ctx_st;

namespace quire {

/// A SHA-256.
using Digest = std::array<std::uint8_t, 32>;

/// In lower case.
std::string to_hex(std::span<const std::uint8_t> bytes);

Digest sha256(std::string_view bytes);

/// SplitMix64's output function: quick, and no defence against chosen inputs.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

/// A digest of bytes that arrive in pieces.
class Hasher {
 public:
  enum class Algorithm {
    sha256,
    sha1,  ///< Only to check what Git has named.
  };

  explicit Hasher(Algorithm algorithm = Algorithm::sha256);

  void add(std::string_view bytes);

  /// The digest, as bytes or in lower-case hexadecimal. Nothing may be added afterwards.
  std::vector<std::uint8_t> finish();
  std::string finish_hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// A digest of named fields. Each goes in with its tag and its size, so no two lists of fields read alike.
class TaggedHasher {
 public:
  /// `values` is text, or numbers that lie side by side.
  template <typename Values>
  TaggedHasher& add(std::string_view tag, const Values& values) {
    return add_bytes(tag, std::as_bytes(std::span(values)));
  }

  Digest finish();

 private:
  TaggedHasher& add_bytes(std::string_view tag, std::span<const std::byte> bytes);

  Hasher hasher_;
};

}  // namespace quire
