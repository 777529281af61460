#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/index.h"
#include "formats/json.h"

namespace quire {

inline constexpr std::size_t kMaxItems = 65536;  ///< Messages, parts of a message, tools, or calls of a message.

/// One value of a request's JSON, with typed access. Null counts as absent. Every failure is an Error(bad_request) that
/// names the value by its path, such as `messages[2].content`. Copies share the document.
class Field {
 public:
  static constexpr int kMaxInt = std::numeric_limits<int>::max();

  /// `body` must hold an object.
  static Field parse(std::string_view body);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_list() const;
  bool is_list_of_numbers() const;  ///< Judged by its first item.
  bool equals(std::string_view json) const;

  /// What is inside an absent value is absent or empty.
  Field operator[](std::string_view key) const;
  Field first_of(std::initializer_list<std::string_view> spellings) const;  ///< That is given, or else the first.
  Field without(std::initializer_list<std::string_view> keys) const;        ///< A copy of an object.
  std::vector<Field> items(std::size_t max_count = kMaxItems) const;
  std::vector<Field> parts(std::size_t max_count = kMaxItems) const;  ///< A list's items, or a string as the only one.
  std::vector<std::pair<std::string_view, Field>> members(std::size_t max_count) const;
  std::vector<TokenId> token_ids() const;

  /// These accept an absent value. A whole number written as 5.0 is an integer.
  std::optional<bool> boolean() const;
  std::optional<float> number() const;
  std::optional<int> integer(int min = -kMaxInt - 1, int max = kMaxInt) const;
  std::optional<int> ceiling(int min) const;  ///< An integer that is cut down to kMaxInt.
  std::optional<std::uint64_t> bits() const;  ///< A 64-bit integer, signed or not.
  std::optional<std::string> optional_string() const;
  std::shared_ptr<const Json> object() const;
  std::shared_ptr<const Json> object_or_its_text() const;

  const Field& required() const;
  const std::string& string() const;
  std::shared_ptr<const std::string> shared_string() const { return {value_, &string()}; }

  /// As JSON in ASCII, or `fallback` if absent.
  std::string dump(std::string_view fallback = "null") const;

  const std::shared_ptr<const Json>& json() const { return value_; }
  const std::string& path() const { return path_; }

  /// Throws "'<path>' <reason>".
  [[noreturn]] void reject(std::string_view reason) const;

  /// For a string that is none of those which `supported` lists.
  [[noreturn]] void reject_unsupported(std::string_view supported) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string path);

  Field child(const Json& value, std::string path) const;
  std::optional<double> whole_number() const;
  void expect(bool holds, std::string_view type) const;

  std::shared_ptr<const Json> value_;
  std::string path_;
};

}  // namespace quire
