#include "text/grammar/evaluation.h"

#include <algorithm>
#include <unordered_map>

#include <nlohmann/json.hpp>

namespace quire::grammar {
namespace {

constexpr std::size_t kMaxSchemasOpen = 800;

const Json::object_t& members_of(const Json& object) {
  return object.get_ref<const Json::object_t&>();
}

}  // namespace

struct Evaluation::Keyword {
  Verdict (Evaluation::*apply)(const Use&);
  std::optional<Instance::Type> type;        ///< Of the values that it says something about.
  bool (Json::*fits)() const noexcept = {};  ///< What its operand must be.
};

const Evaluation::Keyword* Evaluation::find_keyword(std::string_view name) {
  using enum Instance::Type;
  static const auto keywords = [] {
    std::unordered_map<std::string_view, Keyword> all;
    const auto add = [&](std::initializer_list<std::string_view> names, const Keyword& keyword) {
      for (const std::string_view each : names) all.emplace(each, keyword);
    };
    add({"$ref", "$dynamicRef", "$recursiveRef"}, {&Evaluation::reference, {}, &Json::is_string});
    add({"allOf"}, {&Evaluation::all_of, {}, &Json::is_array});
    add({"anyOf", "oneOf"}, {&Evaluation::some_of, {}, &Json::is_array});
    add({"not"}, {&Evaluation::negation});
    add({"if"}, {&Evaluation::condition});
    add({"type"}, {&Evaluation::type});
    add({"const"}, {&Evaluation::listed});
    add({"enum"}, {&Evaluation::listed, {}, &Json::is_array});
    add({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}, {&Evaluation::bound, number});
    add({"multipleOf"}, {&Evaluation::multiple_of, number, &Json::is_number});
    add({"minLength", "maxLength"}, {&Evaluation::size, string, &Json::is_number});
    add({"pattern"}, {&Evaluation::pattern, string, &Json::is_string});
    add({"format"}, {&Evaluation::format, string, &Json::is_string});
    add({"minItems", "maxItems"}, {&Evaluation::size, array, &Json::is_number});
    add({"prefixItems"}, {&Evaluation::items, array, &Json::is_array});
    add({"items", "additionalItems"}, {&Evaluation::items, array});
    add({"contains"}, {&Evaluation::contains, array});
    add({"uniqueItems"}, {&Evaluation::unique_items, array, &Json::is_boolean});
    add({"minProperties", "maxProperties"}, {&Evaluation::size, object, &Json::is_number});
    add({"required"}, {&Evaluation::required, object});
    add({"properties"}, {&Evaluation::properties, object, &Json::is_object});
    add({"patternProperties"}, {&Evaluation::pattern_properties, object, &Json::is_object});
    add({"additionalProperties"}, {&Evaluation::additional_properties, object});
    add({"propertyNames"}, {&Evaluation::property_names, object});
    add({"dependencies", "dependentRequired", "dependentSchemas"},
        {&Evaluation::dependencies, object, &Json::is_object});
    return all;
  }();
  const auto found = keywords.find(name);
  return found != keywords.end() ? &found->second : nullptr;
}

const Json* Evaluation::sibling(const Use& use, const char* keyword) {
  const auto found = use.schema.find(keyword);
  return found != use.schema.end() && !found->is_null() ? &*found : nullptr;
}

Verdict Evaluation::run(const Json& schema, const Instance& value) {
  latest_ = {Verdict::Kind::in_doubt, "it takes more than the limit of work", &schema, "$schema", &value};
  if (document_.index() == nullptr) return latest_;
  scope_.clear();
  try {
    Verdict verdict = evaluate(schema, value);
    if (verdict.schema == nullptr) verdict = {verdict.kind, verdict.doubt, &schema, "false", &value};
    return verdict;
  } catch (const Exhausted&) {
    latest_.value = &value;
    return latest_;
  }
}

Verdict Evaluation::evaluate(const Json& schema, const Instance& value, Marks* marks) {
  allowance_.spend();
  if (schema.is_boolean()) return {.kind = Verdict::of(schema.get<bool>()).kind, .value = &value};
  if (!schema.is_object()) return Verdict::malformed();
  if (scope_.size() == kMaxSchemasOpen) return Verdict::unknown("it is nested too deeply");
  scope_.push_back(&document_.index()->resource_of(schema));
  const Verdict verdict = apply_keywords(schema, value, marks);
  scope_.pop_back();
  return verdict;
}

Verdict Evaluation::apply_keywords(const Json& schema, const Instance& value, Marks* marks) {
  allowance_.spend(schema.size());
  const bool only_refers = document_.index()->draft() <= Draft::draft7 && schema.contains("$ref");
  const char* last_keyword = value.type == Instance::Type::array ? "unevaluatedItems" : "unevaluatedProperties";
  const auto last = value.items.empty() || only_refers ? schema.end() : schema.find(last_keyword);

  // What a schema marks counts only if all of it holds.
  Marks own(marks != nullptr || last != schema.end() ? value.items.size() : 0);
  allowance_.spend(own.size() / 4);
  Verdict verdict;
  const auto apply = [&](const Keyword& keyword, std::string_view name, const Json& operand) {
    if (keyword.type.value_or(value.type) != value.type || (operand.is_null() && name != "const")) return true;
    latest_.schema = &schema;
    latest_.keyword = name;
    const bool fits = keyword.fits == nullptr || (operand.*keyword.fits)();
    Verdict one = fits ? (this->*keyword.apply)({schema, name, operand, value, own.empty() ? nullptr : &own})
                       : Verdict::malformed();
    if (one.schema == nullptr) one.schema = &schema;
    if (one.keyword.empty()) one.keyword = name;
    if (one.value == nullptr) one.value = &value;
    return verdict.add(one);
  };
  for (const auto& [name, operand] : members_of(schema)) {
    allowance_.spend(name.size() / 64);
    const Keyword* keyword = only_refers && name != "$ref" ? nullptr : find_keyword(name);
    if (keyword != nullptr && !apply(*keyword, name, operand)) return verdict;
  }
  if (last != schema.end() && verdict.is_valid()) apply({&Evaluation::unevaluated}, last_keyword, *last);
  for (std::size_t at = 0; marks != nullptr && verdict.is_valid() && at < own.size(); ++at) {
    if (own[at]) (*marks)[at] = true;
  }
  return verdict;
}

Verdict Evaluation::evaluate_item(const Use& use, const Json& schema, std::size_t at) {
  if (use.marks != nullptr) (*use.marks)[at] = true;
  return evaluate(schema, use.value.items[at]);
}

Verdict Evaluation::reference(const Use& use) {
  const std::string_view text = use.operand.get_ref<const std::string&>();
  allowance_.spend(text.size() / 32);
  const Json* target = document_.target(use.operand);
  if (target == nullptr) {
    const PreparedSchema* metaschema = PreparedSchema::metaschema(text);
    if (metaschema == nullptr) return Verdict::unknown("it names nothing in this schema, and no other is fetched");
    const Verdict verdict = Evaluation(*metaschema, allowance_).run(metaschema->root(), use.value);
    return {.kind = verdict.kind, .doubt = verdict.doubt, .value = verdict.value};
  }
  const std::string_view name =
      text.substr(text.find('#') == std::string_view::npos ? text.size() : text.find('#') + 1);
  if (use.keyword != "$ref" && document_.index()->resource_of(*target).dynamic_anchors.contains(name)) {
    allowance_.spend(scope_.size() * (1 + name.size() / 32));
    const auto outermost = std::ranges::find_if(
        scope_, [&](const SchemaIndex::Resource* resource) { return resource->dynamic_anchors.contains(name); });
    if (outermost != scope_.end()) target = (*outermost)->dynamic_anchors.at(name);
  }
  return evaluate(*target, use.value, use.marks);
}

Verdict Evaluation::all_of(const Use& use) {
  Verdict verdict;
  for (const Json& schema : use.operand) {
    if (!verdict.add(evaluate(schema, use.value, use.marks))) break;
  }
  return verdict;
}

Verdict Evaluation::some_of(const Use& use) {
  const bool only_one = use.keyword == "oneOf";
  int holding = 0;
  Verdict doubtful;
  for (const Json& schema : use.operand) {
    const Verdict verdict = evaluate(schema, use.value, use.marks);
    if (!verdict.is_invalid()) doubtful.add(verdict);
    holding += verdict.is_valid();
    if (only_one && holding > 1) return Verdict::of(false);
    if (!only_one && holding > 0 && use.marks == nullptr) return {};
  }
  return doubtful.is_valid() ? Verdict::of(holding > 0) : doubtful;
}

Verdict Evaluation::negation(const Use& use) {
  const Verdict verdict = evaluate(use.operand, use.value);
  return verdict.kind == Verdict::Kind::in_doubt ? verdict : Verdict::of(verdict.is_invalid());
}

Verdict Evaluation::condition(const Use& use) {
  const Verdict test = evaluate(use.operand, use.value, use.marks);
  if (test.kind == Verdict::Kind::in_doubt) return test;
  const char* keyword = test.is_valid() ? "then" : "else";
  const Json* schema = sibling(use, keyword);
  Verdict verdict = schema != nullptr ? evaluate(*schema, use.value, use.marks) : Verdict();
  if (verdict.keyword.empty()) verdict.keyword = keyword;
  return verdict;
}

Verdict Evaluation::items(const Use& use) {
  // Before draft 2020-12, a list in `items` was what `prefixItems` is, and `additionalItems` took the rest.
  const bool is_additional = use.keyword == "additionalItems";
  const bool is_tuple = use.operand.is_array() && !is_additional;
  const Json* tuple = is_tuple ? &use.operand : sibling(use, is_additional ? "items" : "prefixItems");
  const bool has_tuple = tuple != nullptr && tuple->is_array();
  if (is_additional && !has_tuple) return {};
  const std::size_t split = std::min(has_tuple ? tuple->size() : 0, use.value.items.size());
  Verdict verdict;
  for (std::size_t at = is_tuple ? 0 : split; at < (is_tuple ? split : use.value.items.size()); ++at) {
    if (!verdict.add(evaluate_item(use, is_tuple ? use.operand[at] : use.operand, at))) break;
  }
  return verdict;
}

Verdict Evaluation::contains(const Use& use) {
  const Json* least = sibling(use, "minContains");
  const Json* most = sibling(use, "maxContains");
  if ((least != nullptr && !least->is_number()) || (most != nullptr && !most->is_number())) return Verdict::malformed();
  double found = 0;
  for (std::size_t at = 0; at < use.value.items.size(); ++at) {
    const Verdict verdict = evaluate(use.operand, use.value.items[at]);
    if (verdict.kind == Verdict::Kind::in_doubt) return verdict;
    if (verdict.is_invalid()) continue;
    ++found;
    if (use.marks != nullptr && document_.index()->draft() == Draft::draft2020) (*use.marks)[at] = true;
  }
  if (most != nullptr && found > most->get<double>()) return {.kind = Verdict::Kind::invalid, .keyword = "maxContains"};
  if (least == nullptr) return Verdict::of(found > 0);
  return {.kind = Verdict::of(found >= least->get<double>()).kind, .keyword = "minContains"};
}

Verdict Evaluation::properties(const Use& use) {
  Verdict verdict;
  for (const auto& [name, schema] : members_of(use.operand)) {
    allowance_.spend(1 + name.size() / 64);
    const std::optional<std::size_t> at = use.value.find(name);
    if (at && !verdict.add(evaluate_item(use, schema, *at))) break;
  }
  return verdict;
}

Verdict Evaluation::pattern_properties(const Use& use) {
  Verdict verdict;
  for (std::size_t at = 0; at < use.value.keys.size(); ++at) {
    allowance_.spend();
    for (const auto& [text, schema] : members_of(use.operand)) {
      const Verdict match = search(text, use.value.keys[at]);
      if (!match.is_invalid() && !verdict.add(match.is_valid() ? evaluate_item(use, schema, at) : match))
        return verdict;
    }
  }
  return verdict;
}

Verdict Evaluation::additional_properties(const Use& use) {
  Marks named(use.value.keys.size());
  allowance_.spend(named.size());
  if (const Json* listed = sibling(use, "properties"); listed != nullptr && listed->is_object()) {
    for (const auto& member : members_of(*listed)) {
      allowance_.spend(1 + member.first.size() / 64);
      if (const std::optional<std::size_t> at = use.value.find(member.first)) named[*at] = true;
    }
  }
  const Json* patterns = sibling(use, "patternProperties");
  Verdict verdict;
  for (std::size_t at = 0; at < named.size(); ++at) {
    const auto may_match = [&](const auto& member) { return !search(member.first, use.value.keys[at]).is_invalid(); };
    if (named[at]) continue;
    if (patterns != nullptr && patterns->is_object() && std::ranges::any_of(members_of(*patterns), may_match)) continue;
    if (!verdict.add(evaluate_item(use, use.operand, at))) break;
  }
  return verdict;
}

Verdict Evaluation::property_names(const Use& use) {
  Verdict verdict;
  for (std::size_t at = 0; at < use.value.keys.size(); ++at) {
    allowance_.spend(use.value.keys[at].size() / 32);
    Verdict one = evaluate(use.operand, {Instance::Type::string, use.value.keys[at]});
    one.value = &use.value.items[at];
    if (!verdict.add(one)) break;
  }
  return verdict;
}

Verdict Evaluation::dependencies(const Use& use) {
  Verdict verdict;
  for (const auto& [name, needed] : members_of(use.operand)) {
    allowance_.spend(1 + name.size() / 64);
    if (!use.value.find(name)) continue;
    const bool is_list = needed.is_array();
    if (!verdict.add(is_list ? required({use.schema, use.keyword, needed, use.value, nullptr})
                             : evaluate(needed, use.value, use.marks))) {
      break;
    }
  }
  return verdict;
}

Verdict Evaluation::unevaluated(const Use& use) {
  Verdict verdict;
  for (std::size_t at = 0; at < use.value.items.size(); ++at) {
    if (!(*use.marks)[at] && !verdict.add(evaluate_item(use, use.operand, at))) break;
  }
  return verdict;
}

}  // namespace quire::grammar
