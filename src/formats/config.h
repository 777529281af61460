#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"
#include "formats/unread_keys.h"

namespace quire {

/// One object of a model's JSON configuration, with typed access. Null counts as absent. Every failure is an
/// Error(bad_file) that names the file and the key. Copies are cheap. They share the document and
/// the record of what has been read from it, so one thread uses them at a time.
///
/// `Value` is one of bool, int, double and std::string, or a std::vector of one of the last three. A lone value
/// reads as a list of one, and a whole number written as 4096.0 reads as an int. Of the words that Python adds to JSON,
/// NaN reads as null and Infinity as the largest double.
class Config {
 public:
  static Config read(const std::filesystem::path& file);
  static Config parse(std::string_view text, std::string_view source);

  template <typename Value>
  std::optional<Value> find(std::string_view key) const;

  template <typename Value>
  Value get(std::string_view key) const {
    std::optional<Value> value = find<Value>(key);
    if (!value) reject(key, "is missing");
    return *std::move(value);
  }

  template <typename Value>
  Value get(std::string_view key, Value fallback) const {
    return find<Value>(key).value_or(std::move(fallback));
  }

  /// Whether the key is written, even as null.
  bool mentions(std::string_view key) const;

  /// In the file's order.
  std::vector<std::string> keys() const;

  /// All of it, in one spelling however the file was saved.
  std::string canonical_text() const;

  /// For keys that files write in several ways.
  bool is_string(std::string_view key) const;
  bool is_section(std::string_view key) const;

  /// The object under `key`.
  std::optional<Config> section(std::string_view key) const;

  /// The members that are objects, with their keys, in the file's order.
  std::vector<std::pair<std::string, Config>> sections() const;

  /// Counts keys as read, where other keys have made them moot.
  void ignore(std::initializer_list<std::string_view> keys) const;

  /// The keys here and below whose values nothing has asked for. A section that was never opened is one key. Left out
  /// are nulls, and keys that repeat the name and value of one that was read.
  UnreadKeys unread() const;

  /// Throws "<file>: '<key>' <reason>".
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

 private:
  struct Document;

  Config(std::shared_ptr<Document> document, const Json& object, std::string prefix);

  /// Null if the key is absent or null.
  const Json* lookup(std::string_view key) const;

  std::shared_ptr<Document> document_;
  const Json* object_;
  std::string prefix_;  ///< The keys above this object, each followed by a dot.
};

}  // namespace quire
