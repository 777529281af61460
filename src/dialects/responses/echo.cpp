#include "dialects/responses/echo.h"

#include "base/json_writer.h"

namespace quire::responses {
namespace {

void echo_tool(const Field& tool, JsonWriter& json) {
  if (tool["type"].string() != "function") {
    json.splice(tool.dump());
    return;
  }
  json.object([&] {
    json.member("type", "function").member("name", tool["name"].string());
    json.member("description", tool["description"].optional_string())
        .key("parameters")
        .splice(tool["parameters"].dump());
    json.member("strict", tool["strict"].boolean().value_or(true));
  });
}

void echo_tool_choice(const Field& choice, JsonWriter& json) {
  if (choice.is_string() || !choice["type"].equals(R"("allowed_tools")")) {
    json.splice(choice.dump(R"("auto")"));
    return;
  }
  json.object([&] {
    json.member("type", "allowed_tools").key("mode").splice(choice["mode"].dump(R"("auto")"));
    json.key("tools").splice(choice["tools"].dump("[]"));
  });
}

void echo_format(const Field& format, bool open_responses, JsonWriter& json) {
  if (!format["type"].equals(R"("json_schema")")) {
    json.splice(format.dump(R"({"type":"text"})"));
    return;
  }
  json.object([&] {
    json.member("type", "json_schema").member("name", format["name"].optional_string().value_or("response"));
    json.member("description", format["description"].optional_string());
    json.member("strict", format["strict"].boolean().value_or(false));
    json.key("schema").splice(open_responses ? "null" : format["schema"].dump());
  });
}

/// Open Responses has no word for the least effort or for the greatest.
std::optional<std::string> echo_effort(const Field& effort, bool open_responses) {
  if (open_responses && effort.equals(R"("minimal")")) return "low";
  if (open_responses && effort.equals(R"("max")")) return "xhigh";
  return effort.optional_string();
}

}  // namespace

std::string echo_settings(const Field& body, const EngineRequest& request, EchoOptions options) {
  const Sampling& sampling = request.sampling;
  JsonWriter json;
  json.member("temperature", sampling.temperature).member("top_p", sampling.top_p);
  json.member("presence_penalty", sampling.presence_penalty).member("frequency_penalty", sampling.frequency_penalty);
  json.member("max_output_tokens", request.max_tokens).member("top_logprobs", request.logprobs.value_or(0));
  json.key("tools").array([&] {
    for (const Field& tool : body["tools"].items()) echo_tool(tool, json);
  });
  echo_tool_choice(body["tool_choice"], json.key("tool_choice"));
  json.member("parallel_tool_calls", body["parallel_tool_calls"].boolean().value_or(true));
  json.member("max_tool_calls", body["max_tool_calls"].ceiling(1));
  json.key("text").object([&] {
    echo_format(body["text"]["format"], options.open_responses, json.key("format"));
    if (const Field verbosity = body["text"]["verbosity"]) json.member("verbosity", verbosity.string());
  });
  json.key("reasoning").object([&] {
    json.member("effort", echo_effort(body["reasoning"]["effort"], options.open_responses)).member("summary", nullptr);
  });
  body["metadata"].object();
  json.key("metadata").splice(body["metadata"].dump("{}"));
  for (const char* name : {"instructions", "previous_response_id", "safety_identifier", "prompt_cache_key"}) {
    json.member(name, body[name].optional_string());
  }
  json.member("store", options.is_stored).member("background", false).member("service_tier", "default");
  return json.member("truncation", body["truncation"].optional_string().value_or("disabled")).take();
}

}  // namespace quire::responses
