// Reads the input as each endpoint's body, and as text to be written into a reply.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "dialects/endpoints.h"

namespace quire {
namespace {

/// The prompt builder relies on where a dialect puts images.
void check_conversation(const Conversation& conversation) {
  check(!conversation.messages.empty(), "a conversation has a message");
  std::pair<std::size_t, std::size_t> before;
  for (const ImagePart& image : conversation.images) {
    const std::pair place(image.message, image.offset);
    check(std::exchange(before, place) <= place, "images are in order");
    check(image.offset <= conversation.messages.at(image.message).content.size(), "an image is in its message");
  }
}

void read_body(std::string_view input) {
  for (const auto& [path, endpoint] : endpoint_paths()) {
    try {
      const ParsedRequest request = endpoint->read(Field::parse(input), {});
      check(request.conversation.has_value() + !request.raw_prompts.empty() + request.pooled.has_value() <= 1,
            "a request has one kind of prompt");
      check(!!request.writer + !!request.write_tokens + !!request.write_pooled == 1, "a request has one kind of reply");
      if (request.conversation) check_conversation(*request.conversation);
    } catch (const Error& error) {
      check(error.kind() == ErrorKind::bad_request || error.kind() == ErrorKind::not_found,
            "a bad body is the client's fault");
    }
  }
}

void write_text(std::string_view input) {
  const Json written = parse_json(JsonWriter().value(input).text(), "the reply", ErrorKind::io);
  check(written == utf8::repair(input), "any text reads back from a reply");
}

}  // namespace
}  // namespace quire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  quire::read_body(input);
  quire::write_text(input);
  return 0;
}
