#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "formats/json.h"

/// Follows a JSON Schema's `$ref`, so that a reply is parsed by the same schema that its grammar was made from.
namespace quire {

/// The JSON Pointer of a reference, still with the escapes of a URI. Nothing if it names an anchor, or a document other
/// than the one whose `$id` is `id`.
std::optional<std::string_view> local_pointer(std::string_view reference, std::string_view id);

/// Finds members in constant time, where an ordered object would search for each. The objects must outlive it.
class MemberIndex {
 public:
  /// As `member_of`. May throw Interrupted.
  const Json* find(const Json& object, std::string_view name);

 private:
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> large_objects_;
};

/// Gives null if the value is no object, or lacks the member.
using MemberFinder = std::function<const Json*(const Json& value, std::string_view name)>;

/// The value in `root` that such a pointer leads to, or null.
const Json* follow_pointer(const Json& root, std::string_view pointer, const MemberFinder& find_member);

}  // namespace quire
