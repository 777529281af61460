// A schema is refused with a clear error, or gives a grammar with no dead end whose replies are all JSON.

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
    const auto constraint = compiler.compile(grammar::json_value(schema, {"schema", size % 2 == 0, size % 3 == 0}));
    const std::optional<std::string> reply = testing::random_reply(*constraint, tokenizer, random, 200);
    check(!reply || Json::accept(*reply), "a reply is not JSON");
  } catch (const Error& error) {
    check(utf8::is_valid(error.what()), "an error message is not valid UTF-8");
  }
  return 0;
}
