// Lets Python tests compare the tokenizer with `tokenizers`: one JSON request a line in, one JSON answer a line out.

#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/generation_config.h"
#include "text/reply/reader.h"
#include "text/tokenizer.h"

namespace quire {
namespace {

/// What a step of a reply that is all content gives.
std::string plain_text(const ReplyEvents& events) {
  return events.empty() ? "" : events.front().text;
}

using nlohmann::json;

json encode(const Tokenizer& tokenizer, const json& request) {
  std::vector<ByteRange> literal;
  for (const json& range : request.at("literal")) literal.push_back({range.at(0), range.at(1)});
  return tokenizer.encode(request.at("encode").get_ref<const std::string&>(),
                          {.add_special_tokens = request.at("add_special_tokens"), .literal = literal});
}

json reply(const Tokenizer& tokenizer, const json& request) {
  ReplyReader text(tokenizer, {},
                   {.stop = request.at("stop").get<std::vector<std::string>>(),
                    .include_stop = request.at("include_stop"),
                    .min_tokens = request.at("min_tokens")});
  std::vector<std::string> pieces;
  for (const TokenId token : request.at("reply")) {
    if (!text.stopped_by()) pieces.push_back(plain_text(text.push(token)));
  }
  pieces.push_back(plain_text(text.finish(false)));
  return pieces;
}

json generation(const std::string& model) {
  const GenerationConfig config = read_generation_config(model);
  const json sampling{config.temperature.value_or(0), config.top_p.value_or(0), config.top_k.value_or(0),
                      config.min_p.value_or(0), config.repetition_penalty.value_or(0)};
  return {{"end_tokens", config.end_tokens}, {"named_tokens", config.named_tokens}, {"sampling", sampling}};
}

json answer(Tokenizer& tokenizer, const json& request) {
  if (request.contains("encode")) return encode(tokenizer, request);
  if (request.contains("reply")) return reply(tokenizer, request);
  if (request.contains("decode")) {
    return tokenizer.decode(request.at("decode").get<std::vector<TokenId>>(), request.at("skip_special"));
  }
  if (request.contains("generation")) return generation(request.at("generation"));
  tokenizer = request.contains("model")
                  ? Tokenizer::load(request.at("model").get<std::string>())
                  : Tokenizer::parse(request.at("load").get_ref<const std::string&>(), "tokenizer.json");
  return tokenizer.size();
}

}  // namespace
}  // namespace quire

int main() {  // NOLINT(bugprone-exception-escape): a malformed request is a fault of the test, and should end it.
  std::ios::sync_with_stdio(false);
  quire::Tokenizer tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json result;
    try {
      result["value"] = quire::answer(tokenizer, nlohmann::json::parse(line));
    } catch (const quire::Error& error) {
      result["error"] = error.what();
    }
    std::cout << result << '\n' << std::flush;
  }
}
