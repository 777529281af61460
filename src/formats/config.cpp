#include "formats/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>
#include <type_traits>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/files.h"

namespace quire {
namespace {

/// Rewrites the bare words that Python's json module writes for numbers that are not finite.
std::string without_python_numbers(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kWords{
      {{"NaN", "null"}, {"Infinity", "1.7976931348623157e308"}}};
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(kWords, [&](const auto& entry) { return text.starts_with(entry.first); });
    if (!in_string && word != kWords.end()) {
      result += word->second;
      text.remove_prefix(word->first.size());
      continue;
    }
    if (text.front() == '"') in_string = !in_string;
    const std::string_view piece = text.substr(0, text.front() == '\\' ? 2 : 1);
    result += piece;
    text.remove_prefix(piece.size());
  }
  return result;
}

std::string describe(const Json& value) {
  constexpr std::size_t kShownBytes = 60;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= kShownBytes ? text : text.substr(0, kShownBytes) + "...";
}

/// How a JSON value reads as a `Value`: `kExpected` is for messages, and `from` is empty if it does not.
template <typename Value>
struct Reader;

template <>
struct Reader<bool> {
  static constexpr std::string_view kExpected = "true or false";
  static std::optional<bool> from(const Json& value) {
    return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
  }
};

template <>
struct Reader<double> {
  static constexpr std::string_view kExpected = "a number";
  static std::optional<double> from(const Json& value) {
    // `transformers` 5 writes an infinity as an object.
    if (value == Json{{"__float__", "Infinity"}}) return std::numeric_limits<double>::max();
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }
};

template <>
struct Reader<int> {
  static constexpr std::string_view kExpected = "a whole number that fits in 32 bits";
  static std::optional<int> from(const Json& value) {
    const std::optional<double> number = Reader<double>::from(value);
    if (!number || std::trunc(*number) != *number) return std::nullopt;
    if (*number < std::numeric_limits<int>::min() || *number > std::numeric_limits<int>::max()) return std::nullopt;
    return static_cast<int>(*number);
  }
};

template <>
struct Reader<std::string> {
  static constexpr std::string_view kExpected = "a string";
  static std::optional<std::string> from(const Json& value) {
    return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
  }
};

template <typename Element>
struct Reader<std::vector<Element>> {
  static constexpr std::string_view kExpected = std::is_same_v<Element, int>      ? "a list of whole numbers"
                                                : std::is_same_v<Element, double> ? "a list of numbers"
                                                                                  : "a list of strings";
  static std::optional<std::vector<Element>> from(const Json& value) {
    if (value.is_object()) return std::nullopt;
    std::vector<Element> list;
    for (const Json& item : value) {  // A lone value iterates over itself.
      std::optional<Element> element = Reader<Element>::from(item);
      if (!element) return std::nullopt;
      list.push_back(*std::move(element));
    }
    return list;
  }
};

/// As `UnreadKeys` has a value. A list that repeats one string, for each layer say, is that string.
std::string plain_text(const Json& value) {
  if (value.is_number()) return fmt::to_string(value.get<double>());
  if (value.is_string()) return value.get<std::string>();
  const auto repeats = [&](const Json& item) { return item.is_string() && item == value.front(); };
  const bool uniform = value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), repeats);
  return uniform ? plain_text(value.front()) : describe(value);
}

}  // namespace

struct Config::Document {
  Json root;
  std::string source;
  std::set<const Json*> used;                          ///< Values that were read or ignored.
  std::set<const Json*> opened;                        ///< Sections, whose members count one by one.
  std::set<std::pair<std::string, std::string>> read;  ///< Names, with their values as `plain_text`.

  bool says_nothing_new(const std::string& name, const Json& value) const {
    if (!value.is_object()) return value.is_null() || read.contains({name, plain_text(value)});
    for (const auto& member : value.items()) {
      if (!says_nothing_new(member.key(), member.value())) return false;
    }
    return true;
  }

  void list_unread(const Json& object, const std::string& prefix, std::vector<UnreadKeys::Key>& keys) const {
    for (const auto& member : object.items()) {
      const Json& value = member.value();
      if (used.contains(&value)) continue;
      if (opened.contains(&value)) {
        list_unread(value, prefix + member.key() + ".", keys);
      } else if (!says_nothing_new(member.key(), value)) {
        keys.push_back({prefix + member.key(), plain_text(value)});
      }
    }
  }
};

Config::Config(std::shared_ptr<Document> document, const Json& object, std::string prefix)
    : document_(std::move(document)), object_(&object), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file) {
  return parse(read_text_file(file, JsonLimits{}.max_bytes), file.string());
}

Config Config::parse(std::string_view text, std::string_view source) {
  const auto document = std::make_shared<Document>();
  const Json& root = document->root = parse_json(without_python_numbers(text), source, ErrorKind::bad_file);
  if (!root.is_object()) fail(ErrorKind::bad_file, "{} must hold a JSON object, not {}", source, describe(root));
  document->source = source;
  return {document, root, ""};
}

const Json* Config::lookup(std::string_view key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

template <typename Value>
std::optional<Value> Config::find(std::string_view key) const {
  const Json* written = lookup(key);
  if (written == nullptr) return std::nullopt;
  std::optional<Value> value = Reader<Value>::from(*written);
  if (!value) reject(key, fmt::format("must be {}, not {}", Reader<Value>::kExpected, describe(*written)));
  document_->used.insert(written);
  document_->read.emplace(key, plain_text(*written));
  return value;
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<std::vector<double>> Config::find(std::string_view) const;
template std::optional<std::vector<int>> Config::find(std::string_view) const;
template std::optional<std::vector<std::string>> Config::find(std::string_view) const;

bool Config::mentions(std::string_view key) const {
  return object_->contains(key);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& member : object_->items()) names.push_back(member.key());
  return names;
}

std::string Config::canonical_text() const {
  return object_->dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

bool Config::is_string(std::string_view key) const {
  const Json* written = lookup(key);
  return written != nullptr && written->is_string();
}

bool Config::is_section(std::string_view key) const {
  const Json* written = lookup(key);
  return written != nullptr && written->is_object();
}

std::optional<Config> Config::section(std::string_view key) const {
  const Json* written = lookup(key);
  if (written == nullptr) return std::nullopt;
  if (!written->is_object()) reject(key, fmt::format("must be an object, not {}", describe(*written)));
  document_->opened.insert(written);
  return Config(document_, *written, fmt::format("{}{}.", prefix_, key));
}

std::vector<std::pair<std::string, Config>> Config::sections() const {
  std::vector<std::pair<std::string, Config>> found;
  for (const auto& member : object_->items()) {
    if (!member.value().is_object()) continue;
    document_->opened.insert(&member.value());
    found.emplace_back(member.key(), Config(document_, member.value(), fmt::format("{}{}.", prefix_, member.key())));
  }
  return found;
}

void Config::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) document_->used.insert(lookup(key));
}

UnreadKeys Config::unread() const {
  UnreadKeys result{document_->source};
  document_->list_unread(*object_, prefix_, result.keys);
  return result;
}

void Config::reject(std::string_view key, std::string_view reason) const {
  fail(ErrorKind::bad_file, "{}: '{}{}' {}", document_->source, prefix_, key, reason);
}

}  // namespace quire
