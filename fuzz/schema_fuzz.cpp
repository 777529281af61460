// A schema is refused with a clear error, or gives a grammar with no dead end whose replies are all JSON. Any
// schema can be checked against, and any start of a reply can be continued.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <nlohmann/json.hpp>

#include "../tests/text/grammar/walk.h"
#include "base/utf8.h"
#include "text/grammar/compiler.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace quire;
  static const Tokenizer tokenizer = Tokenizer::load(QUIRE_FIXTURES "/models/llama");
  static const GrammarCompiler compiler(tokenizer);
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  std::mt19937 random(size);
  try {
    // What is not JSON is tried as a pattern, which gives that parser most of the inputs.
    const Json schema = Json::accept(text) ? parse_json(text, "the input", ErrorKind::bad_request)
                                           : Json{{"type", "string"}, {"pattern", utf8::repair(text.substr(0, 200))}};
    const grammar::Validator validator(std::make_shared<Json>(schema));
    if (const auto violation = validator.check(text)) {
      check(utf8::is_valid(violation->message()), "a violation is not valid UTF-8");
    }
    const grammar::Rule rule = grammar::json_value(schema, {"schema", size % 2 == 0, size % 3 == 0});
    const auto constraint = compiler.compile(rule);
    const std::optional<std::string> reply = testing::random_reply(*constraint, tokenizer, random, 200);
    check(!reply || Json::accept(*reply), "a reply is not JSON");
    if (reply) validator.check(*reply);
    if (size % 3 != 0) {
      compiler.compile_rest(grammar::json_value(true, {"schema"}), text.substr(0, size / 2), "messages");
      if (reply) compiler.compile_rest(rule, reply->substr(0, reply->size() / 2), "messages");
    }
  } catch (const Error& error) {
    check(utf8::is_valid(error.what()), "an error message is not valid UTF-8");
  }
  return 0;
}
