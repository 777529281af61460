// Renders chats for test_template_reference.py. Each line of input is an object with `messages`, `tools`, `variables`,
// `add_generation_prompt`, and a `folder` or a `source` with `named_tokens`. Each line of output is an object with
// `text` and `from_request`, or with `error`.

#include <iostream>
#include <string>

#include <nlohmann/json.hpp>

#include "fixed_clock.h"
#include "text/chat_template.h"

namespace quire {
namespace {

Json render(const Json& job) {
  const ChatTemplate chat_template = job.contains("folder")
                                         ? ChatTemplate::load(job.at("folder").get<std::string>()).value()
                                         : ChatTemplate::parse(job.at("source"), "source", job.at("named_tokens"));
  const Chat chat{job.at("messages"), &job.at("tools"), &job.at("variables"), job.at("add_generation_prompt")};
  const RenderedText rendered = chat_template.render(chat, testing::FixedClock());
  Json ranges = Json::array();
  for (const ByteRange& range : rendered.from_request) ranges.push_back({range.begin, range.end});
  return {{"text", rendered.text}, {"from_request", ranges}};
}

Json answer(const std::string& line) {
  try {
    return render(parse_json(line, "the job", ErrorKind::bad_request));
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace quire

int main() try {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) std::cout << quire::answer(line) << '\n' << std::flush;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
