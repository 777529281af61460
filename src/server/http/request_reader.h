#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "dialects/failure.h"
#include "server/http/message.h"

namespace quire::http {

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 10;
inline constexpr std::size_t kMaxHeaders = 256;

/// Parses one HTTP/1 request from bytes as they arrive.
class RequestReader {
 public:
  enum class Stage { head, body, complete };

  explicit RequestReader(std::size_t max_body_size);
  ~RequestReader();

  /// Takes what it can from the front of `input`, and stops at the end of each stage. Not to be called after a failure.
  std::optional<Failure> feed(std::string& input);

  Stage stage() const;

  /// As much as has been read.
  const RequestHead& head() const;
  std::string& body();

  /// These need the whole head.
  bool keep_alive() const;
  bool is_http_1_1() const;
  bool expects_continue() const;

 private:
  class Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace quire::http
