#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/json.h"
#include "text/grammar/allowance.h"
#include "text/schema_references.h"

namespace quire::grammar {

/// The drafts that read a keyword differently. The sixth counts as the seventh.
enum class Draft { draft4, draft7, draft2019, draft2020 };

/// The draft whose metaschema has this URI, or the latest.
Draft draft_named(std::string_view uri);

/// Visits the schemas that stand directly under a schema's keywords, and are objects.
void for_each_subschema(const Json& schema, const std::function<void(const Json&)>& visit);

/// A name as a part of a JSON Pointer, with its slash.
std::string pointer_step(std::string_view name);

/// A pointer as an error shows it: after '#', and cut if it is long.
std::string shown_pointer(std::string_view pointer);

/// Where a value is in `root`, as an error shows it.
std::string place_in(const Json& root, const Json& value);

/// What the references in a schema can name. The schema must outlive it.
class SchemaIndex {
 public:
  /// The root, or a schema with an `$id`.
  struct Resource {
    std::string uri;
    const Json* root;
    std::map<std::string_view, const Json*> anchors;
    std::map<std::string_view, const Json*> dynamic_anchors;  ///< `$recursiveAnchor` is one with no name.
  };

  struct Target {
    const Json* value = nullptr;  ///< Null if the schema does not hold it.
    bool is_broken = false;       ///< It is a JSON Pointer into the schema, where there is nothing.
  };

  /// It and the functions that take an allowance may throw Exhausted.
  SchemaIndex(const Json& root, Allowance& allowance);

  SchemaIndex(const SchemaIndex&) = delete;
  SchemaIndex& operator=(const SchemaIndex&) = delete;

  Draft draft() const { return draft_; }
  const Resource& resource_of(const Json& schema) const;

  /// A member of any object, in constant time. Null if there is none.
  const Json* member(const Json& object, std::string_view name, Allowance& allowance);

  /// Follows a reference that stands in `schema`.
  Target resolve(const Json& schema, std::string_view reference, Allowance& allowance);

 private:
  void add(const Json& schema, Resource* resource, Allowance& allowance);

  Draft draft_ = Draft::draft2020;
  std::deque<Resource> resources_;
  std::map<std::string_view, const Resource*> by_uri_;
  std::unordered_map<const Json*, const Resource*> embedded_;  ///< For the schemas outside the root's resource.
  MemberIndex members_;
};

}  // namespace quire::grammar
