#pragma once

#include <string>
#include <string_view>

namespace quire::bpe {

/// Rewrites a regex for Oniguruma, which `tokenizers` uses, into one that means the same to PCRE2 in its UTF, UCP and
/// multiline modes. Throws Error(bad_file) for a construct that has no such rewriting here.
std::string to_pcre2_dialect(std::string_view pattern);

}  // namespace quire::bpe
