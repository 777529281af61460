#include "text/grammar/schema_document.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "text/schema_references.h"

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAPattern = 3'000'000;
constexpr double kLargestCount = 1e9;

/// Appends the JSON Pointer from `within` to `wanted`, if it is there.
bool append_pointer(const Json& within, const Json& wanted, std::string& pointer) {
  if (&within == &wanted) return true;
  if (!within.is_structured()) return false;
  const std::size_t size = pointer.size();
  for (const auto& member : within.items()) {
    pointer += '/';
    for (const char byte : member.key()) pointer += byte == '~' ? "~0" : byte == '/' ? "~1" : std::string(1, byte);
    if (append_pointer(member.value(), wanted, pointer)) return true;
    pointer.resize(size);
  }
  return false;
}

}  // namespace

SchemaDocument::SchemaDocument(const Json& root, const SchemaOptions& options, Allowance& allowance)
    : root_(root), options_(options), allowance_(allowance) {
  if (!root.is_object() && !root.is_boolean()) fail_field(options.field, "must be a JSON Schema, which is an object");
}

const Json* SchemaDocument::member(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  allowance_.spend(1 + name.size() / 64);
  const auto& members = object.get_ref<const Json::object_t&>();
  if (members.size() <= 16) {
    const auto found = std::ranges::find_if(members, [&](const auto& each) { return each.first == name; });
    return found != members.end() ? &found->second : nullptr;
  }
  auto& index = indices_[&object];
  if (index.empty()) {
    for (const auto& [key, value] : members) index.emplace(key, &value);
  }
  const auto found = index.find(name);
  return found != index.end() ? found->second : nullptr;
}

const Json* SchemaDocument::find(const Json& schema, std::string_view keyword, Expect expect) {
  const Json* value = member(schema, keyword);
  if (value == nullptr || expect == Expect::anything) return value;
  if (value->is_null()) return nullptr;
  if (expect == Expect::string && !value->is_string()) malformed(schema, keyword, "must be a string");
  if (expect == Expect::number && !value->is_number()) malformed(schema, keyword, "must be a number");
  if (expect == Expect::array && !value->is_array()) malformed(schema, keyword, "must be an array");
  if (expect == Expect::object && !value->is_object()) malformed(schema, keyword, "must be an object");
  return expect == Expect::schema ? as_schema(*value, schema, keyword) : value;
}

const Json* SchemaDocument::as_schema(const Json& value, const Json& schema, std::string_view keyword) const {
  if (!value.is_object() && !value.is_boolean()) malformed(schema, keyword, "has a value where a schema must be");
  return &value;
}

std::optional<int> SchemaDocument::count(const Json& schema, std::string_view keyword) {
  const Json* value = find(schema, keyword, Expect::number);
  if (value == nullptr) return std::nullopt;
  const auto number = value->get<double>();
  if (number < 0 || std::floor(number) != number) malformed(schema, keyword, "must be a whole number, 0 or more");
  return static_cast<int>(std::min(number, kLargestCount));
}

const Json* SchemaDocument::referent(const Json& schema) {
  const Json* reference = find(schema, "$ref", Expect::string);
  if (reference == nullptr) return nullptr;
  const auto& text = reference->get_ref<const std::string&>();
  allowance_.spend(text.size() / 8);
  const Json* id = find(root_, "$id", Expect::string);
  const std::optional<std::string_view> pointer =
      local_pointer(text, id != nullptr ? id->get_ref<const std::string&>() : std::string_view());
  if (!pointer) {
    cannot_enforce(schema, "$ref", "only a JSON Pointer into the same schema is followed");
    return nullptr;
  }
  const Json* target = follow_pointer(root_, *pointer, std::bind_front(&SchemaDocument::member, this));
  if (target == nullptr) malformed(schema, "$ref", "points to nothing");
  return as_schema(*target, schema, "$ref");
}

const Automaton* SchemaDocument::pattern(const Json& schema, std::string_view keyword, const std::string& pattern,
                                         Matching matching) {
  allowance_.spend(1 + pattern.size() / 16);
  const auto [entry, is_new] = patterns_.try_emplace({pattern, matching});
  if (is_new) {
    try {
      Allowance share(kStepsForAPattern, &allowance_);
      entry->second = compile_pattern(pattern, matching, share);
    } catch (const UnsupportedPattern& error) {
      cannot_enforce(schema, keyword, fmt::format("the pattern {}", error.what()));
    } catch (const Exhausted&) {
      cannot_enforce(schema, keyword, "the pattern is too complex");
    }
  }
  return entry->second ? &*entry->second : nullptr;
}

std::string SchemaDocument::place_of(const Json& schema) const {
  constexpr std::size_t kLongest = 400;
  std::string pointer = "#";
  append_pointer(root_, schema, pointer);
  return utf8::repair(pointer.size() > kLongest ? pointer.substr(0, kLongest) + "..." : pointer);
}

void SchemaDocument::cannot_enforce(const Json& schema, std::string_view keyword, std::string_view reason) const {
  if (!options_.strict) return;
  fail_field(options_.field,
             "is strict, but its keyword '{}' at {} cannot be enforced{}{}. Remove it, or turn 'strict' off", keyword,
             place_of(schema), reason.empty() ? "" : ": ", reason);
}

void SchemaDocument::malformed(const Json& schema, std::string_view keyword, std::string_view reason) const {
  fail_field(options_.field, "is not a valid JSON Schema: '{}' at {} {}", keyword, place_of(schema), reason);
}

}  // namespace quire::grammar
