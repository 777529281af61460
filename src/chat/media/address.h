#pragma once

#include <memory>
#include <string>
#include <string_view>

struct Curl_URL;

namespace quire::media {

/// An `http` or `https` URL without credentials, as libcurl's own parser reads it. A transfer is given the parsed form,
/// so the host that is checked is the host that is contacted.
class Address {
 public:
  static constexpr std::size_t kMaxBytes = 16384;

  /// Throws Error(bad_request), with no field, for any other text. No message repeats the text, which may be signed.
  explicit Address(std::string_view url);

  /// Where a redirect from here to `location` leads. Throws likewise.
  Address follow(std::string_view location) const;

  /// In lower case. A numeric address is in its usual form, and in brackets if it is IPv6.
  std::string host() const;

  /// The scheme's own if the URL names none.
  int port() const;

  Curl_URL* parsed() const { return parsed_.get(); }

 private:
  Address(Curl_URL* base, std::string_view url);

  std::unique_ptr<Curl_URL, void (*)(Curl_URL*)> parsed_;
};

}  // namespace quire::media
