#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/hash.h"
#include "formats/unread_keys.h"

namespace quire::gguf {

/// Numbered as files number them.
enum class ValueType : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// The size of a number or a boolean; 0 for the rest.
std::size_t size_of(ValueType type);

/// A GGUF file's keys, with typed access. Values stay in the file's bytes, which must outlive this object and the
/// strings that it gives. Every failure is an Error(bad_file) that names the file and the key. It notes what is read,
/// so one thread uses it at a time.
///
/// `Value` is bool, int, double or std::string_view, or a std::vector of one of the last three. A lone value reads as
/// a list of one, and a boolean as a number. A 32-bit float reads as the shortest decimal that rounds to it, which is
/// what the config that it came from said.
class Metadata {
 public:
  /// `count` values, one after another. Each string follows its length.
  struct Stored {
    ValueType type = ValueType::u8;
    std::size_t count = 1;
    std::string_view bytes;
  };

  explicit Metadata(std::string source) : source_(std::move(source)) {}

  /// The caller has checked that the values fill their bytes.
  void add(std::string_view key, const Stored& values);

  /// The file's name, for messages.
  const std::string& source() const { return source_; }

  bool contains(std::string_view key) const { return values_.contains(key); }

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

  /// The keys that start with `prefix`, and whose values nothing has asked for.
  UnreadKeys unread(std::string_view prefix) const;

  /// Of the keys that start with `prefix`, and their values.
  Digest digest(std::string_view prefix) const;

  /// Throws "<file>: '<key>' <reason>".
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

 private:
  std::string source_;
  std::map<std::string_view, Stored> values_;
  mutable std::set<std::string_view> read_;
};

/// The start of a text from a file, in printable ASCII.
std::string shown(std::string_view text);

}  // namespace quire::gguf
