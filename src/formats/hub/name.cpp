#include "formats/hub/name.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>
#include <new>
#include <optional>

#include <curl/curl.h>

#include "base/error.h"
#include "base/strings.h"

namespace quire::hub {
namespace {

constexpr std::size_t kMaxRevisionBytes = 250;
constexpr std::string_view kPullRequests = "refs/pr/";

bool is_repository_part(std::string_view part) {
  constexpr std::size_t kMaxLength = 96;
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const auto is_allowed = [&](char letter) { return is_word(letter) || letter == '-' || letter == '.'; };
  // Two hyphens stand for the slash in the cache's folder names.
  return !part.empty() && part.size() <= kMaxLength && is_word(part.front()) && std::ranges::all_of(part, is_allowed) &&
         part.find("--") == std::string_view::npos;
}

bool names_gguf_file(std::string_view text) {
  return lower_case(text).ends_with(".gguf");
}

/// What follows the host, if that is Hugging Face.
std::optional<std::string_view> path_on_hugging_face(std::string_view model) {
  const auto take = [&](std::string_view prefix) {
    const bool found = lower_case(model.substr(0, prefix.size())) == prefix;
    if (found) model.remove_prefix(prefix.size());
    return found;
  };
  if (!take("https://")) take("http://");
  take("www.");
  return take("hf.co/") || take("huggingface.co/") ? std::optional(model) : std::nullopt;
}

std::string unescaped(std::string_view escaped) {
  const std::string text(escaped);
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> bytes(curl_easy_unescape(nullptr, text.c_str(), std::ssize(text), &size),
                                                     curl_free);
  if (!bytes) throw std::bad_alloc();
  return {bytes.get(), bytes.get() + size};
}

[[noreturn]] void reject_name(std::string_view model) {
  fail(ErrorKind::bad_file,
       "there is no folder '{}', and that is not a Hugging Face name of the form owner/name, owner/name:Q4_K_M or "
       "owner/name@REVISION, or the address of a model's page",
       model);
}

/// The revision and the tag may come in either order.
Name parse_short_name(std::string_view text, std::string_view model) {
  Name name{.repository = std::string(text.substr(0, text.find_first_of("@:")))};
  if (!is_repository_name(name.repository) || text.ends_with(':')) reject_name(model);
  text.remove_prefix(name.repository.size());
  if (text.starts_with('@')) {
    name.set_revision(take_field(text, ':').substr(1));
  } else if (text.starts_with(':')) {
    text.remove_prefix(1);
    if (const std::size_t at = text.rfind('@'); at != std::string_view::npos && !names_gguf_file(text)) {
      name.set_revision(text.substr(at + 1));
      text = text.substr(0, at);
    }
  }
  if (text != "latest") name.tag = text;  // Ollama's word for the default.
  return name;
}

/// `page` is VIEW/REVISION/PATH. An address escapes the slashes of a revision, but people type a pull request's.
void read_page(std::string_view page, std::string_view model, Name& name) {
  const std::string_view view = take_field(page, '/');
  const bool shows_file = view == "blob" || view == "resolve" || view == "raw";
  if (!shows_file && view != "tree" && view != "commit") {
    fail(ErrorKind::bad_file,
         "'{}' is not the page of a model or its files; write owner/name, or for a pull request "
         "owner/name@refs/pr/N",
         model);
  }
  const std::size_t revision_end = page.find('/', page.starts_with(kPullRequests) ? kPullRequests.size() : 0);
  name.set_revision(unescaped(page.substr(0, revision_end)));
  if (revision_end == std::string_view::npos) return;

  // A GGUF file stands for itself. Any other stands for the folder that holds it, and a folder is a tag.
  const std::filesystem::path path = unescaped(page.substr(revision_end + 1));
  name.tag = shows_file && !names_gguf_file(path.native()) ? path.parent_path() : path;
}

Name parse_address(std::string_view rest, std::string_view model) {
  rest = take_field(rest, '#');
  std::string_view path = take_field(rest, '?');
  while (path.ends_with('/')) path.remove_suffix(1);
  const std::size_t end = path.find_first_of("/@:", path.find('/') + 1);
  const bool has_page = end != std::string_view::npos && path[end] == '/';
  Name name = parse_short_name(has_page ? path.substr(0, end) : path, model);
  if (has_page) read_page(path.substr(end + 1), model, name);

  // This opens one of a repository's GGUF files beside its page.
  while (!rest.empty()) {
    std::string_view value = take_field(rest, '&');
    if (take_field(value, '=') == "show_file_info" && names_gguf_file(value)) name.tag = unescaped(value);
  }
  return name;
}

}  // namespace

bool is_git_hash(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_local(std::string_view model) {
  std::error_code ignored;
  return std::filesystem::exists(model, ignored) ||
         (model.ends_with(".gguf") && model.find(':') == std::string_view::npos && !path_on_hugging_face(model));
}

bool is_repository_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return slash != std::string_view::npos && is_repository_part(name.substr(0, slash)) &&
         is_repository_part(name.substr(slash + 1));
}

Name Name::parse(std::string_view model, std::string_view endpoint) {
  if (const std::optional<std::string_view> path = path_on_hugging_face(model)) return parse_address(*path, model);
  if (model.starts_with(fmt::format("{}/", endpoint))) return parse_address(model.substr(endpoint.size() + 1), model);
  return parse_short_name(model, model);
}

void Name::set_revision(std::string_view text) {
  const auto is_odd = [](unsigned char letter) { return letter <= ' ' || letter == ':' || letter == '\\'; };
  const std::string path = fmt::format("/{}/", text);
  if (text.size() > kMaxRevisionBytes || std::ranges::any_of(text, is_odd) || path.find("//") != std::string::npos ||
      path.find("/.") != std::string::npos) {
    fail(ErrorKind::bad_file, "'{}' is not a revision; give a branch, a tag, a commit or refs/pr/N", text);
  }
  revision = is_git_hash(lower_case(text)) ? lower_case(text) : std::string(text);
}

bool Name::suggests_gguf() const {
  return !tag.empty() || lower_case(repository).find("gguf") != std::string::npos;
}

std::string Name::text() const {
  return repository + (ref() == kMainBranch ? "" : "@" + revision) + (tag.empty() ? "" : ":" + tag);
}

}  // namespace quire::hub
