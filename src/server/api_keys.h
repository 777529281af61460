#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "server/http/message.h"

namespace quire {

struct Tenant {
  std::string id;     ///< What the engine keeps caches apart by. Derived from a key, so never logged.
  std::string label;  ///< For the log.
};

/// The keys that may use a server. Only their digests are kept, and no error quotes one.
class ApiKeys {
 public:
  /// Keys with the same `tenant` share a cache; a key with none has its own. Throws Error(bad_setting), naming
  /// `source`.
  void add(std::string_view key, std::string_view tenant, std::string_view source);

  /// Each line is a key, then optionally its tenant's name; or blank, or a # comment. Throws Error.
  void add_file(const std::filesystem::path& file);

  bool empty() const { return entries_.empty(); }
  std::vector<std::string> tenant_ids() const;

  /// Whose key is in `Authorization: Bearer` or `x-api-key`, in time that tells nothing of any key. With no keys,
  /// everyone is the one unnamed tenant.
  std::optional<Tenant> identify(const http::RequestHead& head) const;

 private:
  struct Entry {
    Digest digest;
    Tenant tenant;
  };

  const Entry* find(std::string_view key) const;

  std::vector<Entry> entries_;
};

}  // namespace quire
