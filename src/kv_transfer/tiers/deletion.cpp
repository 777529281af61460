#include "kv_transfer/tiers/deletion.h"

namespace quire::tiers {

Deletion Deletion::of(std::string_view tenant, std::span<const std::string> tenants, std::span<const Digest> models) {
  Deletion deletion{.tenant = to_hex(tag_of(tenant))};
  for (const std::string& other : tenants) {
    if (other == tenant) continue;
    for (const Digest& model : models) deletion.owners_of_others.insert(to_hex(owner_of(model, other)));
  }
  return deletion;
}

std::optional<std::string_view> owner_in(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kTagLetters || name[kTagLetters] != '-') return std::nullopt;
  return name.substr(0, kTagLetters);
}

}  // namespace quire::tiers
