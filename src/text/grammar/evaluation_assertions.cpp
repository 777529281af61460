// The half of Evaluation whose keywords look at a value without applying a schema to it.

#include <algorithm>
#include <array>
#include <unordered_set>

#include <nlohmann/json.hpp>

#include "text/grammar/decimal.h"
#include "text/grammar/evaluation.h"
#include "text/grammar/string_formats.h"

namespace quire::grammar {
namespace {

/// Continuation bytes are not counted.
std::size_t count_code_points(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

Decimal number_in(const Instance& value, Allowance& allowance) {
  allowance.spend(4 + value.text.size());
  return Decimal::parse(value.text);
}

}  // namespace

Verdict Evaluation::type(const Use& use) {
  constexpr auto kNames = std::to_array<std::string_view>({"null", "boolean", "number", "string", "array", "object"});
  allowance_.spend(use.operand.size());
  // A value that is not an array iterates as itself.
  for (const Json& each : use.operand) {
    if (!each.is_string()) return Verdict::malformed();
    const auto& name = each.get_ref<const std::string&>();
    if (name == kNames[static_cast<int>(use.value.type)]) return {};
    if (name != "integer" && std::ranges::find(kNames, name) == kNames.end()) return Verdict::malformed();
    if (name == "integer" && use.value.type == Instance::Type::number &&
        number_in(use.value, allowance_).is_integer()) {
      return {};
    }
  }
  return Verdict::of(false);
}

Verdict Evaluation::listed(const Use& use) {
  const std::unordered_set<std::string>* identities = document_.identities(use.operand);
  if (identities == nullptr) throw Exhausted();
  return Verdict::of(identities->contains(use.value.identity(allowance_)));
}

Verdict Evaluation::bound(const Use& use) {
  bool is_exclusive = use.keyword.starts_with("exclusive");
  const bool is_lower = use.keyword.ends_with("inimum");
  // In draft 4 and OpenAPI 3.0, the exclusive keyword is a flag on the other.
  if (is_exclusive && use.operand.is_boolean()) return {};
  if (!use.operand.is_number()) return Verdict::malformed();
  const Json* flag = sibling(use, is_lower ? "exclusiveMinimum" : "exclusiveMaximum");
  is_exclusive = is_exclusive || (flag != nullptr && *flag == true);
  const std::strong_ordering order = number_in(use.value, allowance_) <=> Decimal::of(use.operand);
  return Verdict::of(std::is_eq(order) ? !is_exclusive : std::is_gt(order) == is_lower);
}

Verdict Evaluation::multiple_of(const Use& use) {
  if (use.operand.get<double>() <= 0) return Verdict::malformed();
  allowance_.spend(16);
  return Verdict::of(number_in(use.value, allowance_).is_multiple_of(Decimal::of(use.operand)));
}

Verdict Evaluation::size(const Use& use) {
  allowance_.spend(use.value.text.size() / 32);
  const auto count = static_cast<double>(use.value.items.size() + count_code_points(use.value.text));
  const auto limit = use.operand.get<double>();
  return Verdict::of(use.keyword.starts_with("min") ? count >= limit : count <= limit);
}

Verdict Evaluation::search(std::string_view pattern, std::string_view text) {
  allowance_.spend(1 + pattern.size() / 64);
  const Regex* regex = document_.pattern(pattern);
  if (regex == nullptr) return Verdict::unknown("the pattern is malformed or too large");
  return Verdict::of(regex->is_found_in(text, allowance_));
}

Verdict Evaluation::pattern(const Use& use) {
  return search(use.operand.get_ref<const std::string&>(), use.value.text);
}

Verdict Evaluation::format(const Use& use) {
  const auto& name = use.operand.get_ref<const std::string&>();
  // A pattern beside a format defines it: Zod's times, for one, have no offset.
  if (sibling(use, "pattern") != nullptr) return {};
  if (name == "regex") {
    // A pattern that is too large takes its time to fail.
    allowance_.spend(16 * use.value.text.size());
    return Verdict::of(Regex::compile(use.value.text, allowance_).has_value());
  }
  const StringFormat* known = find_string_format(name);
  if (known == nullptr || known->pattern.empty()) return {};
  const Regex* regex = document_.format(name);
  if (regex == nullptr) throw Exhausted();
  if (known->most_characters && std::ssize(use.value.text) > *known->most_characters) return Verdict::of(false);
  return Verdict::of(regex->is_found_in(use.value.text, allowance_));
}

Verdict Evaluation::unique_items(const Use& use) {
  if (!use.operand.get<bool>()) return {};
  std::unordered_set<std::string> seen;
  for (const Instance& item : use.value.items) {
    allowance_.spend(4);
    if (!seen.insert(item.identity(allowance_)).second) return {.kind = Verdict::Kind::invalid, .value = &item};
  }
  return {};
}

Verdict Evaluation::required(const Use& use) {
  if (use.operand.is_boolean()) return {};  // In draft 3 it was a flag on the property.
  if (!use.operand.is_array()) return Verdict::malformed();
  for (const Json& each : use.operand) {
    if (!each.is_string()) return Verdict::malformed();
    const auto& name = each.get_ref<const std::string&>();
    allowance_.spend(1 + name.size() / 64);
    if (!use.value.find(name)) return Verdict::of(false);
  }
  return {};
}

}  // namespace quire::grammar
