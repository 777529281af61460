// The files that are built into the binary.

#include <map>

#include "server/handlers/handlers.h"

namespace quire::handlers {
namespace {

/// The page runs only its own scripts, and reaches only this server.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string media_type_of(std::string_view file) {
  const std::string_view ending = file.substr(file.rfind('.') + 1);
  if (ending == "svg") return "image/svg+xml";
  if (ending == "json") return "application/json";
  return fmt::format("text/{}; charset=utf-8", ending == "js" ? "javascript" : ending);
}

Answer serve_file(std::string_view name) {
  // The files of page/, and openapi.json, by their names.
  static const std::map<std::string_view, std::string_view> files{
#include "embedded_files.inc"
  };
  const auto file = files.find(name);
  if (file == files.end()) return Failure{404, "the page has no such file"};
  return http::Response{.content_type = media_type_of(name),
                        .headers = {{"Content-Security-Policy", kPagePolicy},
                                    {"Referrer-Policy", "same-origin"},
                                    {"Cache-Control", "no-cache"}},
                        .body = std::string(file->second)};
}

}  // namespace

Answer get_page(Service& /*service*/, const Call& call) {
  return serve_file(call.argument.empty() ? "index.html" : call.argument);
}

Answer get_openapi(Service& /*service*/, const Call& /*call*/) {
  return serve_file("openapi.json");
}

}  // namespace quire::handlers
