// The files that are built into the binary.

#include "server/embedded.h"
#include "server/handlers/handlers.h"

namespace quire::handlers {
namespace {

/// The page runs only its own scripts, and reaches only this server.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "connect-src 'self';base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

std::string media_type_of(std::string_view file) {
  const std::string_view ending = file.substr(file.rfind('.') + 1);
  if (ending == "svg") return "image/svg+xml";
  if (ending == "woff2") return "font/woff2";
  if (ending == "json") return "application/json";
  return fmt::format("text/{}; charset=utf-8", ending == "js" ? "javascript" : ending);
}

Answer serve_file(std::string_view name) {
  const std::optional<std::string_view> file = embedded_file(name);
  if (!file) return Failure{404, "the page has no such file"};
  return http::Response{.content_type = media_type_of(name),
                        .headers = {{"Content-Security-Policy", kPagePolicy},
                                    {"Referrer-Policy", "same-origin"},
                                    {"Cache-Control", name.starts_with("lib/") ? "max-age=86400" : "no-cache"}},
                        .body = std::string(*file)};
}

}  // namespace

Answer get_page(Service& /*service*/, const Call& call) {
  return serve_file(call.argument.empty() ? "index.html" : call.argument);
}

Answer get_openapi(Service& /*service*/, const Call& /*call*/) {
  return serve_file("openapi.json");
}

}  // namespace quire::handlers
