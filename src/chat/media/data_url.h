#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::media {

/// The bytes that `text` spells, in the standard or the URL-safe alphabet. White space and the final padding are
/// optional. Throws Error(bad_request), with no field, for other text and for more than `max_bytes`.
std::string decode_base64(std::string_view text, std::size_t max_bytes);

bool is_data_url(std::string_view url);

/// A percent sign without two hexadecimal digits stands for itself, as in a browser.
std::string decode_percents(std::string_view text);

/// The content of a URL for which `is_data_url` holds, in base64 or percent-encoded. Its media type is ignored. Throws
/// as `decode_base64` does.
std::string decode_data_url(std::string_view url, std::size_t max_bytes);

/// Throws the Error(bad_request) for a file of more than `max_bytes`, wherever it came from.
[[noreturn]] void fail_too_large(std::size_t max_bytes);

}  // namespace quire::media
