// Lets Python tests compare grammars with `jsonschema`: one JSON request a line in, one JSON answer a line out. Its
// argument is a tokenizer.json.

#include <iostream>

#include <nlohmann/json.hpp>

#include "text/grammar/compiler.h"
#include "walk.h"

namespace quire::testing {
namespace {

/// What a validator alone says of the `values`: null, or its message.
Json check_values(const Json& request) {
  const grammar::Validator validator(std::make_shared<Json>(request.at("schema")));
  Json messages = Json::array();
  for (const Json& text : request.at("values")) {
    const std::optional<grammar::Violation> violation = validator.check(text.get<std::string>());
    messages.push_back(violation ? Json(violation->message()) : Json());
  }
  return {{"violations", messages}};
}

/// Which `texts` the masks of the `schema` accept, after the `start` if there is one. Also up to `samples` random
/// replies that would end with `stop`, and the `violations` of those that would not. One that is not UTF-8 ends the
/// program.
Json answer(const GrammarCompiler& compiler, const Tokenizer& tokenizer, const Json& request) {
  if (request.contains("values")) return check_values(request);
  const grammar::Rule rule =
      grammar::json_value(request.at("schema"), {"schema", request.at("strict"), request.value("canonical", false)});
  const std::string start = request.value("start", "");
  const auto compiled = start.empty() ? compiler.compile(rule) : compiler.compile_rest(rule, start, "messages");
  const std::map<std::string, grammar::Validator> validators = compiled->validators(rule);
  Json accepted = Json::array();
  for (const Json& text : request.at("texts")) {
    accepted.push_back(accepts(*compiled, tokenizer, tokenizer.encode(text.get<std::string>())));
  }
  Json samples = Json::array();
  Json violations = Json::array();
  std::mt19937 random(1);
  for (int left = request.at("samples"); left > 0; --left) {
    const std::optional<std::string> rest = random_reply(*compiled, tokenizer, random, 600);
    if (!rest) continue;
    const auto violation = validators.empty() ? std::nullopt : validators.at("schema").check(start + *rest);
    (violation ? violations : samples).push_back(violation ? violation->message() : start + *rest);
  }
  return {{"accepted", accepted}, {"samples", samples}, {"violations", violations}, {"checked", !validators.empty()}};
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
