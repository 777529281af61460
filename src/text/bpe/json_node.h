#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <simdjson.h>

#include "base/error.h"

namespace quire::bpe {

/// A value in tokenizer.json that knows its path. Whatever it cannot give throws Error(bad_file), naming that path.
class JsonNode {
 public:
  JsonNode(simdjson::dom::element value, std::string path) : value_(value), path_(std::move(path)) {}

  /// The whole of a file. It lives as long as `parser`.
  static JsonNode parse(simdjson::dom::parser& parser, std::string_view json) {
    constexpr std::size_t kMaxDepth = 32;
    if (json.starts_with("\xEF\xBB\xBF")) json.remove_prefix(3);
    if (json.empty()) fail(ErrorKind::bad_file, "the file is empty");
    simdjson::dom::element root;
    simdjson::error_code error = parser.allocate(json.size(), kMaxDepth);
    if (error == simdjson::SUCCESS) error = parser.parse(json.data(), json.size()).get(root);
    if (error != simdjson::SUCCESS) {
      fail(ErrorKind::bad_file, "cannot be read as JSON: {}", simdjson::error_message(error));
    }
    return {root, ""};
  }

  [[noreturn]] void reject(std::string_view complaint) const {
    fail(ErrorKind::bad_file, "{} {}", path_.empty() ? "the file" : path_, complaint);
  }

  /// Nothing if the member is absent or null.
  std::optional<JsonNode> find(std::string_view key) const {
    simdjson::dom::element member;
    if (object()[key].get(member) != simdjson::SUCCESS || member.is_null()) return {};
    return JsonNode(member, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key));
  }

  JsonNode operator[](std::string_view key) const {
    std::optional<JsonNode> member = find(key);
    if (!member) reject(fmt::format("lacks '{}'", key));
    return *std::move(member);
  }

  bool flag(std::string_view key, bool absent = false) const {
    const std::optional<JsonNode> member = find(key);
    return member ? member->as<bool>("true or false") : absent;
  }

  std::vector<JsonNode> elements(std::size_t max_count) const {
    std::vector<JsonNode> nodes;
    for (const simdjson::dom::element element : array()) {
      if (nodes.size() == max_count) reject(fmt::format("has more than {} entries", max_count));
      nodes.emplace_back(element, fmt::format("{}[{}]", path_, nodes.size()));
    }
    return nodes;
  }

  std::string_view string() const { return as<std::string_view>("a string"); }
  std::uint64_t count() const { return as<std::uint64_t>("a whole number"); }
  double number() const { return as<double>("a number"); }
  simdjson::dom::array array() const { return as<simdjson::dom::array>("a list"); }
  simdjson::dom::object object() const { return as<simdjson::dom::object>("an object"); }

 private:
  template <typename Value>
  Value as(std::string_view kind) const {
    Value value{};
    if (value_.get(value) != simdjson::SUCCESS) reject(fmt::format("must be {}", kind));
    return value;
  }

  simdjson::dom::element value_;
  std::string path_;
};

}  // namespace quire::bpe
