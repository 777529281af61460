#include "formats/hub/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include <pwd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

namespace fs = std::filesystem;

/// The first of the variables that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path home_folder() {
  if (const auto home = variable({"HOME"})) return *home;
  const passwd* user = ::getpwuid(::getuid());
  if (user == nullptr) fail(ErrorKind::bad_setting, "this user has no home folder; set HF_HOME to a folder for models");
  return user->pw_dir;
}

/// Service files and Dockerfiles do not expand a tilde.
fs::path expand_home(const std::string& path) {
  return path.starts_with("~/") ? home_folder() / path.substr(2) : fs::path(path);
}

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail(ErrorKind::bad_setting, "HF_ENDPOINT must start with https:// or http://, but is '{}'", endpoint);
  }
  return endpoint;
}

std::string read_token(const fs::path& file) {
  constexpr std::size_t kMaxTokenBytes = 65536;
  std::optional<std::string> token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!token && ::access(file.c_str(), R_OK) == 0) token = read_text_file(file, kMaxTokenBytes);
  if (!token) return "";
  std::erase_if(*token, [](unsigned char letter) { return letter <= ' '; });
  return *token;
}

bool is_true(std::string_view text) {
  const std::string value = lower_case(text);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::chrono::milliseconds read_timeout(const char* name) {
  constexpr double kLongestSeconds = 3600;
  const std::string text = variable({name}).value_or("30");
  double seconds = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
  if (*end != '\0' || !(seconds > 0)) {
    fail(ErrorKind::bad_setting, "{} must be a positive number of seconds, but is '{}'", name, text);
  }
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

}  // namespace

Settings Settings::from_environment() {
  const std::string home =
      variable({"HF_HOME"}).value_or(variable({"XDG_CACHE_HOME"}).value_or("~/.cache") + "/huggingface");
  return {
      .endpoint = read_endpoint(),
      .cache = expand_home(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home + "/hub")),
      .token = read_token(expand_home(variable({"HF_TOKEN_PATH"}).value_or(home + "/token"))),
      .offline = is_true(variable({"HF_HUB_OFFLINE"}).value_or("")),
      .ca_file = variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}).value_or(""),
      .ca_folder = variable({"SSL_CERT_DIR"}).value_or(""),
      .lookup_timeout = read_timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout = read_timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
  };
}

}  // namespace quire::hub
