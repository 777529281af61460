#include "text/grammar/schema_document.h"

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

constexpr std::size_t kStepsForAPattern = 3'000'000;
constexpr std::size_t kStepsToJudge = 100'000;
constexpr double kLargestCount = 1e9;

}  // namespace

SchemaDocument::SchemaDocument(const Json& root, const SchemaOptions& options, Allowance& allowance)
    : root_(root), options_(options), allowance_(allowance), index_(root, allowance) {
  if (!root.is_object() && !root.is_boolean()) fail_field(options.field, "must be a JSON Schema, which is an object");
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
  const SchemaIndex::Target target = index_.resolve(schema, reference->get_ref<const std::string&>(), allowance_);
  if (target.is_broken) malformed(schema, "$ref", "points to nothing");
  if (target.value != nullptr) return as_schema(*target.value, schema, "$ref");
  cannot_enforce(schema, "$ref", "it names nothing in this schema, and no other is fetched");
  return nullptr;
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

Verdict::Kind SchemaDocument::judge(const Json& schema, const Json& value) {
  if (!prepared_) prepared_.emplace(root_, &allowance_);
  Allowance share(kStepsToJudge, &allowance_);
  return Evaluation(*prepared_, share).run(schema, Instance::of(value, allowance_)).kind;
}

void SchemaDocument::cannot_enforce(const Json& schema, std::string_view keyword, std::string_view reason) {
  needs_check_ = true;
  if (!options_.strict) return;
  fail_field(options_.field,
             "is strict, but its keyword '{}' at {} cannot be enforced{}{}. Remove it, or turn 'strict' off", keyword,
             place_in(root_, schema), reason.empty() ? "" : ": ", reason);
}

void SchemaDocument::malformed(const Json& schema, std::string_view keyword, std::string_view reason) const {
  fail_field(options_.field, "is not a valid JSON Schema: '{}' at {} {}", keyword, place_in(root_, schema), reason);
}

}  // namespace quire::grammar
