#include "text/reply/signatures.h"

#include <algorithm>
#include <bitset>
#include <map>
#include <unordered_map>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "text/reply/toolbox.h"
#include "text/schema_references.h"

namespace quire {
namespace {

ValueTypes types_named(std::string_view name) {
  return {.string = name == "string",
          .number = name == "number" || name == "integer",
          .boolean = name == "boolean",
          .null = name == "null",
          .array = name == "array",
          .object = name == "object"};
}

/// A walk through a schema's references and alternatives. It ends early where they are circular or very many. Many
/// arguments may lead to one large schema, so nothing in it is searched twice.
class TypeSearch {
 public:
  explicit TypeSearch(const Json& root) : root_(root), id_(string_of(members_.find(root, "$id"))) {}

  void describe(ToolSignatures::Signature& signature) {
    struct Found {
      ValueTypes types;
      std::bitset<kMaxBranches> named_in;
    };
    std::map<std::string_view, Found> arguments;
    std::vector<ValueTypes> others;
    for (const Json* branch : with_branches(root_)) {
      if (const Json* properties = members_.find(*branch, "properties");
          properties != nullptr && properties->is_object()) {
        for (const auto& [name, schema] : properties->get_ref<const Json::object_t&>()) {
          Found& found = arguments[name];
          found.types |= types_in(&schema);
          found.named_in.set(others.size());
        }
      }
      others.push_back(types_in(members_.find(*branch, "additionalProperties")));
      signature.other_arguments |= others.back();
    }
    signature.arguments.reserve(arguments.size());
    for (auto& [name, found] : arguments) {
      check_interrupts();
      for (std::size_t branch = 0; branch < others.size(); ++branch) {
        if (!found.named_in[branch]) found.types |= others[branch];
      }
      signature.arguments.push_back({std::string(name), found.types});
    }
  }

 private:
  static constexpr std::size_t kMaxBranches = 64;

  ValueTypes types_in(const Json* schema) {
    check_interrupts();
    ValueTypes types;
    if (schema == nullptr) return types;
    for (const Json* branch : with_branches(*schema)) types |= read(*branch).types;
    return types;
  }

  std::vector<const Json*> with_branches(const Json& schema) {
    std::vector<const Json*> found{&schema};
    for (std::size_t done = 0; done != found.size(); ++done) {
      const std::vector<const Json*>& branches = read(*found[done]).branches;
      const auto taken = static_cast<std::ptrdiff_t>(std::min(branches.size(), kMaxBranches - found.size()));
      found.insert(found.end(), branches.begin(), branches.begin() + taken);
    }
    return found;
  }

  /// What one schema says by itself.
  struct Reading {
    ValueTypes types;
    std::vector<const Json*> branches;
  };

  const Reading& read(const Json& schema) {
    const auto [entry, is_new] = readings_.try_emplace(&schema);
    Reading& reading = entry->second;
    if (!is_new) return reading;
    if (const Json* type = members_.find(schema, "type")) {
      // Iterating over a string gives the string itself.
      for (const Json& name : *type) reading.types |= types_named(string_of(&name));
    }
    if (const Json* values = members_.find(schema, "enum")) {
      for (const Json& value : *values) reading.types |= types_named(value.type_name());
    }
    if (const Json* value = members_.find(schema, "const")) reading.types |= types_named(value->type_name());
    if (const Json* nullable = members_.find(schema, "nullable")) reading.types.null |= *nullable == true;

    if (const Json* target = referent(schema)) reading.branches.push_back(target);
    for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
      const Json* branches = members_.find(schema, keyword);
      if (branches == nullptr || !branches->is_array()) continue;
      for (const Json& branch : *branches) reading.branches.push_back(&branch);
    }
    return reading;
  }

  const Json* referent(const Json& schema) {
    const Json* reference = members_.find(schema, "$ref");
    if (reference == nullptr || !reference->is_string()) return nullptr;
    const std::optional<std::string_view> pointer = local_pointer(string_of(reference), id_);
    const auto find_member = [this](const Json& value, std::string_view name) { return members_.find(value, name); };
    return pointer ? follow_pointer(root_, *pointer, find_member) : nullptr;
  }

  MemberIndex members_;
  std::unordered_map<const Json*, Reading> readings_;
  const Json& root_;
  std::string_view id_;
};

template <typename Named>
const Named* find_named(const std::vector<Named>& sorted, std::string_view name) {
  const auto found = std::ranges::lower_bound(sorted, name, std::less<>(), &Named::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

}  // namespace

ValueTypes& ValueTypes::operator|=(const ValueTypes& other) {
  string |= other.string;
  number |= other.number;
  boolean |= other.boolean;
  null |= other.null;
  array |= other.array;
  object |= other.object;
  return *this;
}

ValueTypes ToolSignatures::Signature::types_of(std::string_view argument) const {
  const Argument* found = find_named(arguments, argument);
  return found != nullptr ? found->types : other_arguments;
}

ToolSignatures::ToolSignatures(const Toolbox& tools, const ReplyFormat& format) {
  const bool needs_types = std::ranges::count(format.calls.layouts, ArgumentShape::tagged, &CallLayout::shape) > 0;
  signatures_.reserve(tools.tools().size());
  for (const Toolbox::Tool& tool : tools.tools()) {
    check_interrupts();
    signatures_.push_back({tool.name});
    if (needs_types && tool.parameters != nullptr) TypeSearch(*tool.parameters).describe(signatures_.back());
  }
  std::ranges::sort(signatures_, {}, &Signature::name);
}

const ToolSignatures::Signature* ToolSignatures::find(std::string_view name) const {
  return find_named(signatures_, name);
}

}  // namespace quire
