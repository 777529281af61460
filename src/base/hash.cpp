#include "base/hash.h"

#include <algorithm>

#include <fmt/format.h>
#include <openssl/evp.h>

#include "base/error.h"

namespace quire {
namespace {

Digest as_digest(std::span<const std::uint8_t> bytes) {
  Digest digest{};
  std::ranges::copy(bytes, digest.begin());
  return digest;
}

}  // namespace

Hasher::Hasher(Algorithm algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const EVP_MD* digest = algorithm == Algorithm::sha256 ? EVP_sha256() : EVP_sha1();
  check(context_ && EVP_DigestInit_ex(context_.get(), digest, nullptr) == 1, "OpenSSL cannot start a digest");
}

void Hasher::add(std::string_view bytes) {
  check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1, "OpenSSL cannot extend a digest");
}

std::vector<std::uint8_t> Hasher::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context_.get(), digest.data(), &size) == 1, "OpenSSL cannot finish a digest");
  return {digest.begin(), digest.begin() + size};
}

std::string Hasher::finish_hex() {
  return to_hex(finish());
}

TaggedHasher& TaggedHasher::add_bytes(std::string_view tag, std::span<const std::byte> bytes) {
  hasher_.add(fmt::format("{}:{}:", tag, bytes.size()));
  hasher_.add({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return *this;
}

Digest TaggedHasher::finish() {
  return as_digest(hasher_.finish());
}

Digest sha256(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return as_digest(hasher.finish());
}

std::string to_hex(std::span<const std::uint8_t> bytes) {
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

}  // namespace quire
