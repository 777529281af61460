#include "text/grammar/schema_index.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "base/utf8.h"

namespace quire::grammar {
namespace {

/// These have a schema, or a list of them.
constexpr auto kApplicators = std::to_array<std::string_view>(
    {"additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf",
     "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"});

/// These have schemas by name.
constexpr auto kSchemaMaps = std::to_array<std::string_view>(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"});

std::string_view before_any_of(std::string_view text, std::string_view ends) {
  return text.substr(0, text.find_first_of(ends));
}

/// RFC 3986's resolution, for URIs without fragments. The base may itself be relative.
std::string resolve_uri(std::string_view base, std::string_view reference) {
  if (reference.empty()) return std::string(base);
  if (before_any_of(reference, "/?").find(':') != std::string_view::npos) return std::string(reference);
  base = before_any_of(base, "?");
  if (reference.starts_with('?')) return std::string(base).append(reference);
  const std::size_t scheme_end = before_any_of(base, "/").find(':') + 1;
  if (reference.starts_with("//")) return std::string(base.substr(0, scheme_end)).append(reference);
  const bool has_host = base.substr(scheme_end).starts_with("//");
  const std::size_t path_start = has_host ? std::min(base.find('/', scheme_end + 2), base.size()) : scheme_end;
  const std::filesystem::path path = has_host && path_start == base.size() ? "/" : base.substr(path_start);
  return std::string(base.substr(0, path_start)) + (path.parent_path() / reference).lexically_normal().string();
}

/// Puts the JSON Pointer from `within` to `wanted` before `pointer`, if it is there.
bool prepend_pointer(const Json& within, const Json& wanted, std::string& pointer) {
  if (&within == &wanted) return true;
  if (!within.is_structured()) return false;
  for (auto member = within.begin(); member != within.end(); ++member) {
    if (!prepend_pointer(*member, wanted, pointer)) continue;
    pointer.insert(0, pointer_step(within.is_object() ? member.key() : std::to_string(member - within.begin())));
    return true;
  }
  return false;
}

}  // namespace

Draft draft_named(std::string_view uri) {
  const auto has = [&](std::string_view part) { return uri.find(part) != std::string_view::npos; };
  if (has("json-schema.org/draft-03/") || has("json-schema.org/draft-04/")) return Draft::draft4;
  if (has("json-schema.org/draft-0")) return Draft::draft7;
  return has("json-schema.org/draft/2019-09/") ? Draft::draft2019 : Draft::draft2020;
}

void for_each_subschema(const Json& schema, const std::function<void(const Json&)>& visit) {
  if (!schema.is_object()) return;
  for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
    if (!value.is_structured()) continue;
    const bool applies = std::ranges::find(kApplicators, keyword) != kApplicators.end();
    if (applies && value.is_object()) {
      visit(value);
    } else if (applies || std::ranges::find(kSchemaMaps, keyword) != kSchemaMaps.end()) {
      for (const Json& each : value) {
        if (each.is_object()) visit(each);
      }
    }
  }
}

std::string pointer_step(std::string_view name) {
  std::string step = "/";
  for (const char byte : name) step += byte == '~' ? "~0" : byte == '/' ? "~1" : std::string(1, byte);
  return step;
}

std::string shown_pointer(std::string_view pointer) {
  constexpr std::size_t kLongest = 400;
  return utf8::repair(fmt::format("#{}{}", pointer.substr(0, kLongest), pointer.size() > kLongest ? "..." : ""));
}

std::string place_in(const Json& root, const Json& value) {
  std::string pointer;
  prepend_pointer(root, value, pointer);
  return shown_pointer(pointer);
}

SchemaIndex::SchemaIndex(const Json& root, Allowance& allowance) {
  draft_ = draft_named(string_of(member(root, "$schema", allowance)));
  resources_.push_back({"", &root});
  if (root.is_object()) add(root, &resources_.front(), allowance);
  for (const Resource& resource : resources_) by_uri_.emplace(resource.uri, &resource);
}

void SchemaIndex::add(const Json& schema, Resource* resource, Allowance& allowance) {
  allowance.spend(1 + schema.size());
  const auto text_of = [&](const char* keyword) { return string_of(member_of(&schema, keyword)); };
  const bool is_root = &schema == resource->root;
  const bool is_ignored = draft_ <= Draft::draft7 && !is_root && schema.contains("$ref");
  const std::string_view id =
      is_ignored ? "" : text_of(draft_ == Draft::draft4 && schema.contains("id") ? "id" : "$id");
  const std::string_view address = before_any_of(id, "#");
  if (!address.empty()) {
    allowance.spend(32 + resource->uri.size() + address.size());
    std::string uri = resolve_uri(resource->uri, address);
    if (!is_root) resource = &resources_.emplace_back(Resource{"", &schema});
    resource->uri = std::move(uri);
  }
  if (resource != &resources_.front()) embedded_.emplace(&schema, resource);

  const std::string_view dynamic = text_of("$dynamicAnchor");
  for (const std::string_view name :
       {id.substr(std::min(address.size() + 1, id.size())), text_of("$anchor"), dynamic}) {
    if (!name.empty()) resource->anchors.emplace(name, &schema);
  }
  if (!dynamic.empty()) resource->dynamic_anchors.emplace(dynamic, &schema);
  if (const auto flag = schema.find("$recursiveAnchor"); flag != schema.end() && *flag == true) {
    if (&schema == resource->root) resource->dynamic_anchors.emplace("", &schema);
  }
  for_each_subschema(schema, [&](const Json& inner) { add(inner, resource, allowance); });
}

const SchemaIndex::Resource& SchemaIndex::resource_of(const Json& schema) const {
  const auto found = embedded_.find(&schema);
  return found != embedded_.end() ? *found->second : resources_.front();
}

const Json* SchemaIndex::member(const Json& object, std::string_view name, Allowance& allowance) {
  if (object.is_object()) allowance.spend(1 + name.size() / 64);
  return members_.find(object, name);
}

SchemaIndex::Target SchemaIndex::resolve(const Json& schema, std::string_view reference, Allowance& allowance) {
  allowance.spend(1 + reference.size() / 8);
  const std::string_view address = before_any_of(reference, "#");
  const std::string_view fragment = reference.substr(std::min(address.size() + 1, reference.size()));
  const Resource* resource = &resource_of(schema);
  if (!address.empty()) {
    allowance.spend(resource->uri.size() + address.size());
    auto found = by_uri_.find(resolve_uri(resource->uri, address));
    if (found == by_uri_.end()) found = by_uri_.find(address);
    if (found == by_uri_.end()) return {};
    resource = found->second;
  }
  if (!fragment.empty() && !fragment.starts_with('/')) {
    const auto found = resource->anchors.find(fragment);
    return {found != resource->anchors.end() ? found->second : nullptr};
  }
  const auto find_member = [&](const Json& value, std::string_view name) { return member(value, name, allowance); };
  const Json* value = follow_pointer(*resource->root, fragment, find_member);
  // Some generators give inner schemas an `$id`, and still point from the root.
  if (value == nullptr && address.empty()) value = follow_pointer(*resources_.front().root, fragment, find_member);
  return {value, value == nullptr};
}

}  // namespace quire::grammar
