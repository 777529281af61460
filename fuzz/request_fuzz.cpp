// Reads the input as a request's bytes on the wire, as each route's body, and as text to be written into a reply.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "dialects/anthropic/request.h"
#include "dialects/openai/request.h"
#include "dialects/responses/request.h"
#include "server/http/request_reader.h"
#include "server/origins.h"
#include "server/routes.h"

namespace quire {
namespace {

void read_http(std::string_view input, std::size_t piece) {
  using Stage = http::RequestReader::Stage;
  constexpr std::size_t kMaxBody = 1024;
  http::RequestReader reader(kMaxBody);
  std::string inbox;
  while (!input.empty() && reader.stage() != Stage::complete) {
    inbox += input.substr(0, piece);
    input.remove_prefix(std::min(piece, input.size()));
    const Stage before = reader.stage();
    if (reader.feed(inbox)) break;
    if (before == Stage::head && reader.stage() == Stage::body && reader.feed(inbox)) break;
  }
  check(reader.body().size() <= kMaxBody, "a body stays within its limit");

  find_route(reader.head().path);
  Origins origins;
  origins.screen(reader.head(), {});
  origins.allow("*");
  for (const auto& [name, value] : origins.headers_for(reader.head())) {
    check(value.find_first_of("\r\n") == std::string::npos, "an echoed header stays one line");
  }
}

void read_body(std::string_view input, const auto& read) {
  try {
    read(Field::parse(input), Sampling{});
  } catch (const Error& error) {
    check(error.kind() == ErrorKind::bad_request, "a bad body is the client's fault");
  }
}

/// The prompter relies on where a dialect puts pictures.
void read_chat(std::string_view input, ChatRequest (*read)(const Field&, const Sampling&)) {
  read_body(input, [read](const Field& body, const Sampling& defaults) {
    const Conversation conversation = read(body, defaults).conversation;
    check(!conversation.messages.empty(), "a conversation has a message");
    std::pair<std::size_t, std::size_t> before;
    for (const PicturePart& picture : conversation.pictures) {
      const std::pair place(picture.message, picture.offset);
      check(std::exchange(before, place) <= place, "pictures are in order");
      check(picture.offset <= conversation.messages.at(picture.message).content.size(), "a picture is in its message");
    }
  });
}

void write_text(std::string_view input) {
  const Json written = parse_json(JsonWriter().value(input).text(), "the reply", ErrorKind::io);
  check(written == utf8::repair(input), "any text reads back from a reply");
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  quire::read_http(input, size);
  quire::read_http(input, 1 + size % 7);
  quire::read_chat(input, quire::openai::read_chat_request);
  quire::read_chat(input, quire::anthropic::read_request);
  quire::read_chat(input, quire::responses::read_request);
  quire::read_body(input, quire::openai::read_completion_request);
  quire::write_text(input);
  return 0;
}
