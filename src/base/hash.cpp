#include "base/hash.h"

#include <array>

#include <openssl/evp.h>

#include "base/error.h"

namespace quire {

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
  std::string text;
  for (const std::uint8_t byte : finish()) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace quire
