#pragma once

#include <memory>
#include <string>
#include <string_view>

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

  /// The digest in lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish_hex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace quire
