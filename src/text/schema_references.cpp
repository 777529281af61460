#include "text/schema_references.h"

#include <algorithm>
#include <charconv>
#include <string>

#include <nlohmann/json.hpp>

#include "base/interrupts.h"
#include "base/strings.h"

namespace quire {
namespace {

/// One name of a JSON Pointer in a URI's fragment, without the escapes of either.
std::string pointer_name(std::string_view text) {
  std::string name;
  for (std::size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    unsigned char byte = text[0];
    size = 1;
    if (text.starts_with("~0") || text.starts_with("~1")) {
      byte = text[1] == '0' ? '~' : '/';
      size = 2;
    } else if (unsigned char coded = 0; byte == '%' && text.size() >= 3 &&
                                        std::from_chars(&text[1], text.data() + 3, coded, 16).ptr == text.data() + 3) {
      byte = coded;
      size = 3;
    }
    name += static_cast<char>(byte);
  }
  return name;
}

const Json* item_named(const Json& array, std::string_view name) {
  std::size_t index = array.size();
  const bool is_number = std::from_chars(name.begin(), name.end(), index).ptr == name.end();
  return is_number && index < array.size() ? &array[index] : nullptr;
}

}  // namespace

std::optional<std::string_view> local_pointer(std::string_view reference, std::string_view id) {
  std::string_view pointer = reference;
  const std::string_view address = take_field(pointer, '#');
  const bool is_local = (address.empty() || address == id) && (pointer.empty() || pointer.starts_with('/'));
  return is_local ? std::optional(pointer) : std::nullopt;
}

const Json* MemberIndex::find(const Json& object, std::string_view name) {
  constexpr std::size_t kMostUnindexedMembers = 16;
  if (!object.is_object() || object.size() <= kMostUnindexedMembers) return member_of(&object, name);
  const auto [index, is_new] = large_objects_.try_emplace(&object);
  if (is_new) {
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      check_interrupts();
      index->second.emplace(key, &value);
    }
  }
  const auto found = index->second.find(name);
  return found == index->second.end() ? nullptr : found->second;
}

const Json* follow_pointer(const Json& root, std::string_view pointer, const MemberFinder& find_member) {
  const Json* target = &root;
  while (target != nullptr && !pointer.empty()) {
    const std::size_t end = std::min(pointer.find('/', 1), pointer.size());
    const std::string name = pointer_name(pointer.substr(1, end - 1));
    pointer.remove_prefix(end);
    target = target->is_array() ? item_named(*target, name) : find_member(*target, name);
  }
  return target;
}

}  // namespace quire
