#include "server/api_keys.h"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <openssl/crypto.h>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace quire {
namespace {

constexpr std::size_t kMaxKeyFileBytes = std::size_t{1} << 20;

std::string_view bearer_token(std::string_view authorization) {
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(authorization.substr(0, kScheme.size())) != kScheme) return {};
  return authorization.substr(std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size()));
}

/// Whether it is what a template leaves when nothing fills it in, or the flag after an --api-key that got no value.
/// Anyone could guess such a key.
bool is_placeholder(std::string_view key) {
  const bool is_variable = key.size() > 1 && key.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789", 1) >=
                                                 key.size() - (key.ends_with('%') ? 1 : 0);
  const auto has = [key](std::string_view opening) { return key.find(opening) != std::string_view::npos; };
  return has("${") || has("$(") || has("{{") || key.starts_with("--") ||
         ((key.starts_with('$') || key.starts_with('%')) && is_variable);
}

}  // namespace

void ApiKeys::add(std::string_view key, std::string_view tenant, std::string_view source) {
  if (key.empty()) fail(ErrorKind::bad_setting, "{} is empty; give a key, or leave it out for an open server", source);
  if (!std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail(ErrorKind::bad_setting, "{}: a key must be one or more printable ASCII characters, without spaces", source);
  }
  if (is_placeholder(key)) {
    fail(ErrorKind::bad_setting,
         "{}: the key looks like a variable or a flag; Quire expands no variables, but reads QUIRE_API_KEY", source);
  }
  Entry entry{sha256(key), {fmt::format("name:{}", tenant), std::string(tenant)}};
  if (tenant.empty()) {
    entry.tenant = {"key:" + to_hex(entry.digest), fmt::format("#{}", entries_.size() + 1)};
  }
  if (const Entry* earlier = find(key); earlier == nullptr) {
    entries_.push_back(std::move(entry));
  } else if (earlier->tenant.id != entry.tenant.id) {
    fail(ErrorKind::bad_setting, "{}: this key already belongs to another tenant; give it once", source);
  }
}

void ApiKeys::add_file(const std::filesystem::path& file) {
  std::istringstream lines(read_text_file(file, kMaxKeyFileBytes));
  bool found = false;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    std::string key;
    std::string tenant;
    std::string extra;
    std::istringstream(line) >> key >> tenant >> extra;
    if (key.empty() || key.starts_with('#')) continue;
    const std::string source = fmt::format("--api-key-file {}, line {}", file.string(), number);
    if (tenant.starts_with('#')) {
      tenant.clear();
    } else if (!extra.empty() && !extra.starts_with('#')) {
      fail(ErrorKind::bad_setting, "{}: write a key, then at most one word that names its tenant", source);
    }
    add(key, tenant, source);
    found = true;
  }
  if (!found) fail(ErrorKind::bad_setting, "--api-key-file {} holds no key; write one on each line", file.string());
}

std::vector<std::string> ApiKeys::tenant_ids() const {
  std::vector<std::string> ids;
  ids.reserve(entries_.size());
  for (const Entry& entry : entries_) ids.push_back(entry.tenant.id);
  return ids;
}

std::optional<Tenant> ApiKeys::identify(const http::RequestHead& head) const {
  if (empty()) return Tenant{};
  const Entry* entry = find(bearer_token(head.header("authorization").value_or("")));
  if (entry == nullptr) entry = find(head.header("x-api-key").value_or(""));
  return entry == nullptr ? std::nullopt : std::optional(entry->tenant);
}

const ApiKeys::Entry* ApiKeys::find(std::string_view key) const {
  const Digest digest = sha256(key);
  const Entry* found = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) found = &entry;
  }
  return found;
}

}  // namespace quire
