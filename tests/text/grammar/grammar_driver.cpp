// Lets Python tests compare grammars with `jsonschema`: one JSON request a line in, one JSON answer a line out. Its
// argument is a tokenizer.json.

#include <iostream>

#include <nlohmann/json.hpp>

#include "text/grammar/compiler.h"
#include "walk.h"

namespace quire::testing {
namespace {

/// Which `texts` the `schema` accepts, and up to `samples` random replies. One that is not UTF-8 ends the program.
Json answer(const GrammarCompiler& compiler, const Tokenizer& tokenizer, const Json& request) {
  const std::shared_ptr<const Constraint> constraint =
      compiler.compile(grammar::json_value(request.at("schema"), {"schema", request.at("strict")}));
  Json accepted = Json::array();
  for (const Json& text : request.at("texts")) {
    accepted.push_back(accepts(*constraint, tokenizer, tokenizer.encode(text.get<std::string>())));
  }
  Json samples = Json::array();
  std::mt19937 random(1);
  for (int left = request.at("samples"); left > 0; --left) {
    if (const std::optional<std::string> text = random_reply(*constraint, tokenizer, random, 600)) {
      samples.push_back(*text);
    }
  }
  return {{"accepted", accepted}, {"samples", samples}};
}

}  // namespace
}  // namespace quire::testing

int main(int /*count*/, char** arguments) {  // NOLINT(bugprone-exception-escape): a fault of the test should end it.
  using namespace quire;
  const Tokenizer tokenizer = Tokenizer::read(arguments[1]);
  const GrammarCompiler compiler(tokenizer);
  for (std::string line; std::getline(std::cin, line);) {
    Json result;
    try {
      result = testing::answer(compiler, tokenizer, parse_json(line, "the request", ErrorKind::bad_request));
    } catch (const Error& error) {
      result["error"] = error.what();
    }
    std::cout << result << '\n' << std::flush;
  }
}
