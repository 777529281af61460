#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct evp_md_ctx_st;

namespace quire {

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

}  // namespace quire
