#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/index.h"

namespace quire {

class Config;
namespace bpe {
struct Pipeline;
}
namespace gguf {
class Metadata;
}

/// The bytes [begin, end) of a text.
struct ByteRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

/// A place where a text and its tokens are known to line up.
struct TokenAnchor {
  std::size_t byte = 0;
  int token = 0;
};

struct EncodeOptions {
  /// Adds what the post-processor adds, such as BOS.
  bool add_special_tokens = false;

  /// Sorted, disjoint ranges that came from a request. A `special` token whose spelling overlaps one stays text, and
  /// neither normalizing nor merging makes one out of such a range.
  std::span<const ByteRange> literal;

  /// If given, gains the text's start and both ends of each stretch between added tokens, in order.
  std::vector<TokenAnchor>* anchors = nullptr;

  /// These are kept out of `literal` ranges as special tokens are, even if they are not.
  std::span<const TokenId> reserved;

  /// A text of over 1 MiB is given up, with TooManyTokens, once it is known to have more than this many.
  std::size_t most_tokens = SIZE_MAX;
};

struct TooManyTokens : std::exception {
  explicit TooManyTokens(std::size_t counted) : at_least(counted) {}

  std::size_t at_least;
};

/// The tokens that a model expects around a text, or around a pair of texts.
struct TokenFrame {
  std::vector<TokenId> before;
  std::vector<TokenId> between;
  std::vector<TokenId> after;
  bool marks_second = false;  ///< The second text, and what follows it, have the token type 1.

  std::size_t size() const { return before.size() + between.size() + after.size(); }
};

/// A tokenizer, as `tokenizers` reads it from tokenizer.json, or `tiktoken` from a list of ranks. Immutable, so any
/// thread may use it.
class Tokenizer {
 public:
  /// That of a model's folder or GGUF file. It and the next six throw Error(bad_file), naming the file and what in it
  /// is malformed or unsupported.
  static Tokenizer load(const std::filesystem::path& model);
  static Tokenizer load_folder(const std::filesystem::path& folder);  ///< Whatever weights it holds.
  static Tokenizer read(const std::filesystem::path& file);
  static Tokenizer parse(std::string_view json, std::string_view source);
  static Tokenizer parse_tiktoken(std::string_view ranks, const Config& tokenizer_config, std::string_view source);
  static Tokenizer parse_tekken(std::string_view json, std::string_view source);
  static Tokenizer from_gguf(const gguf::Metadata& metadata);

  /// Takes near-linear time. Throws Error(bad_request) unless `text` is valid UTF-8 of at most 128 MiB.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// Always valid UTF-8. Ids outside the vocabulary, which a padded output matrix can produce, give no text.
  std::string decode(std::span<const TokenId> tokens, bool skip_special = false) const;

  /// What a token adds to the middle of a text. It may be part of a character. Empty outside the vocabulary.
  std::string_view bytes(TokenId token) const;

  /// The id of a token as tokenizer.json spells it.
  std::optional<TokenId> find(std::string_view spelling) const;

  bool is_special(TokenId token) const;

  const TokenFrame& frame() const;
  /// None if the tokenizer's files do not say how two texts are joined.
  const std::optional<TokenFrame>& pair_frame() const;

  /// One more than the highest id.
  int size() const;

  /// Of the file or the GGUF keys that it was read from.
  const Digest& digest() const { return digest_; }

 private:
  friend class Detokenizer;

  std::shared_ptr<bpe::Pipeline> pipeline_;  ///< Never changed once it is shared.
  Digest digest_{};
};

}  // namespace quire
