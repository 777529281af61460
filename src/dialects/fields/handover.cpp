#include "dialects/fields/handover.h"

#include <charconv>

#include "base/json_writer.h"

namespace quire {

void read_handover(const Field& parameters, Request& request) {
  request.hands_over = parameters["do_remote_decode"].boolean().value_or(false);
  if (!parameters["do_remote_prefill"].boolean().value_or(false)) return;
  request.prefilled_by = {parameters["remote_host"].optional_string().value_or("").substr(0, 256),
                          parameters["remote_port"].integer(0, 65535).value_or(0)};
}

std::string describe_handover(std::string_view request_id, std::string_view host, bool is_held) {
  std::uint16_t port = 80;
  if (const std::size_t colon = host.rfind(':'); colon != std::string_view::npos && !host.ends_with(']')) {
    std::from_chars(host.begin() + colon + 1, host.end(), port);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  JsonWriter json;
  json.key("kv_transfer_params").object([&] {
    json.member("do_remote_prefill", is_held).member("do_remote_decode", false);
    json.member("remote_host", host).member("remote_port", port).member("remote_request_id", request_id);
  });
  return json.take();
}

}  // namespace quire
