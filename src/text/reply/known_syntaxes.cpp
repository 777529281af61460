#include "text/reply/known_syntaxes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/reply/markup.h"

namespace quire {
namespace {

constexpr const char* kNameAndArguments = R"({"name": "$NAME", "arguments": )";
constexpr const char* kNameAndParameters = R"({"name": "$NAME", "parameters": )";

CallLayout json_between(const std::string& open, const std::string& close) {
  return {.head = open + kNameAndArguments, .tail = "}" + close, .separator = "\n"};
}

CallLayout json_list(const std::string& open, const std::string& close) {
  return {.opening = open + "[", .head = kNameAndArguments, .tail = "}", .separator = ", ", .closing = "]" + close};
}

CallLayout llama_json(const std::string& open) {
  return {.head = open + kNameAndParameters, .tail = "}", .separator = "; ", .is_single = true};
}

CallLayout python_calls(std::string opening, std::string separator, std::string closing) {
  constexpr grammar::LiteralStyle kPython{.python_booleans = true, .python_null = true};
  return {.opening = std::move(opening),
          .head = "$NAME(",
          .tail = ")",
          .separator = std::move(separator),
          .closing = std::move(closing),
          .shape = ArgumentShape::literals,
          .before_value = "$KEY=",
          .between = ", ",
          .outer = kPython,
          .inner = kPython};
}

CallLayout gemma_calls(const std::string& open, const std::string& close, std::string quote) {
  return {.head = open + "call:$NAME{",
          .tail = "}" + close,
          .shape = ArgumentShape::literals,
          .before_value = "$KEY:",
          .between = ",",
          .quote = std::move(quote),
          .sorts_keys = true};
}

/// `padding` stands around each value.
CallLayout xml_function(const std::string& open, const std::string& close, const std::string& padding) {
  return {.head = open + "<function=$NAME>\n",
          .tail = "</function>\n" + close,
          .separator = "\n",
          .shape = ArgumentShape::tagged,
          .before_value = "<parameter=$KEY>" + padding,
          .after_value = padding + "</parameter>\n"};
}

/// Each tag's name starts with `prefix`.
CallLayout xml_invoke(const std::string& block, const std::string& prefix, const std::string& attributes) {
  return {.opening = "<" + block + ">\n",
          .head = "<" + prefix + "invoke name=\"$NAME\">\n",
          .tail = "</" + prefix + "invoke>\n",
          .closing = "</" + block + ">",
          .shape = ArgumentShape::tagged,
          .before_value = "<" + prefix + "parameter name=\"$KEY\"" + attributes + ">",
          .after_value = "</" + prefix + "parameter>\n"};
}

CallLayout dsml(const std::string& block) {
  CallLayout layout = xml_invoke("｜DSML｜" + block, "｜DSML｜", " string=\"$TYPE\"");
  layout.type_words.items.fill("false");
  layout.type_words[grammar::JsonType::string] = "true";
  return layout;
}

CallLayout deepseek_calls(const std::string& head, const std::string& tail, std::string separator) {
  return {.opening = "<｜tool▁calls▁begin｜>",
          .head = "<｜tool▁call▁begin｜>" + head,
          .tail = tail + "<｜tool▁call▁end｜>",
          .separator = std::move(separator),
          .closing = "<｜tool▁calls▁end｜>"};
}

CallLayout kimi_calls(const std::string& id, bool opens_section = true) {
  return {.opening = opens_section ? "<|tool_calls_section_begin|>" : "",
          .head = "<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>",
          .tail = "<|tool_call_end|>",
          .closing = "<|tool_calls_section_end|>"};
}

/// Mistral's models write any of these, whichever their template has.
CallSyntax mistral_syntax(std::string name, bool is_list) {
  std::vector<CallLayout> layouts{{.head = "[TOOL_CALLS]$NAME[ARGS]"},
                                  {.head = "[TOOL_CALLS]$NAME[CALL_ID]$ID[ARGS]"},
                                  {.head = "[TOOL_CALLS]$NAME"}};
  layouts.insert(is_list ? layouts.begin() : layouts.end(), json_list("[TOOL_CALLS]", ""));
  return {
      .name = std::move(name), .layouts = std::move(layouts), .ends_thoughts = true, .ids = CallIds::nine_characters};
}

CallSyntax hermes_syntax(std::string name) {
  return {.name = std::move(name),
          .layouts = {json_between("<tool_call>\n", "\n</tool_call>"), json_list("<tool_call>", "</tool_call>")},
          .after_text = "\n"};
}

void add_tagged_syntaxes(std::vector<KnownSyntax>& all) {
  const CallLayout glm{.head = "<tool_call>$NAME",
                       .tail = "</tool_call>",
                       .shape = ArgumentShape::tagged,
                       .before_value = "<arg_key>$KEY</arg_key><arg_value>",
                       .after_value = "</arg_value>"};
  all.push_back({{.name = "glm", .layouts = {glm}, .after_text = "\n", .end_tokens = {"<|observation|>", "<|user|>"}},
                 {"glm4", "glm45", "glm47"},
                 {{"<tool_call>", "<arg_key>", "<arg_value>"}}});
  // Qwen3-Coder sometimes leaves out the outer tags.
  all.push_back(
      {{.name = "qwen_xml",
        .layouts = {xml_function("<tool_call>\n", "</tool_call>", "\n"), xml_function("", "</tool_call>", "\n")},
        .after_text = "\n\n"},
       {"qwen3_xml", "qwen3_coder"},
       {{"<tool_call>", "<function=", "<parameter="}}});
  all.push_back({{.name = "seed_oss",
                  .layouts = {xml_function("<seed:tool_call>\n", "</seed:tool_call>", "")},
                  .after_text = "\n\n"}});
  all.push_back({{.name = "minimax_m2", .layouts = {xml_invoke("minimax:tool_call", "", "")}, .after_text = "\n"}});
  all.push_back(
      {{.name = "deepseek_v32", .layouts = {dsml("function_calls")}, .after_text = "\n\n", .ends_thoughts = true}});
  all.push_back(
      {{.name = "deepseek_v4", .layouts = {dsml("tool_calls")}, .after_text = "\n\n", .ends_thoughts = true}});
}

void add_json_syntaxes(std::vector<KnownSyntax>& all) {
  all.push_back({hermes_syntax("hermes"), {"qwen", "qwen25", "qwen3", "granite4"}, {{"<tool_call>", "{", "name"}}});
  all.push_back({{.name = "harmony",
                  .layouts = {{.head = " to=functions.$NAME<|channel|>commentary json<|message|>",
                               .separator = "<|call|><|start|>assistant",
                               .is_single = true}},
                  .favoured_head = "<|channel|>commentary to=functions.$NAME <|constrain|>json<|message|>",
                  .end_tokens = {"<|call|>", "<|return|>"}},
                 {"openai", "gpt_oss"}});
  all.push_back({{.name = "llama3",
                  .layouts = {llama_json(""), llama_json("<|python_tag|>")},
                  .favoured_head = llama_json("<|python_tag|>").head,
                  .end_tokens = {"<|eom_id|>", "<|eot_id|>"}},
                 {"llama", "llama3_json", "llama4_json"}});
  all.push_back({mistral_syntax("mistral", false), {}, {{"[TOOL_CALLS]"}}});
  all.push_back({mistral_syntax("mistral_list", true)});
  all.push_back(
      {{.name = "deepseek_v3", .layouts = {deepseek_calls("function<｜tool▁sep｜>$NAME\n```json\n", "\n```", "\n")}},
       {},
       {{"<｜tool▁calls▁begin｜>", "<｜tool▁sep｜>", "```json"}}});
  all.push_back({{.name = "deepseek_v31", .layouts = {deepseek_calls("$NAME<｜tool▁sep｜>", "", "")}},
                 {},
                 {{"<｜tool▁calls▁begin｜>"}}});
  all.push_back({{.name = "kimi_k2",
                  .layouts = {kimi_calls("functions.$NAME:$INDEX"), kimi_calls("$NAME:$INDEX"),
                              kimi_calls("functions.$NAME:$INDEX", false)},
                  .ends_thoughts = true,
                  .ids = CallIds::name_and_index}});
  all.push_back({{.name = "granite", .layouts = {json_list("<|tool_call|>", ""), json_list("<tool_call>", "")}},
                 {},
                 {{"<|tool_call|>"}}});
  all.push_back(
      {{.name = "phi4_mini_json",
        .layouts = {json_list("<|tool_call|>", "<|/tool_call|>"), json_between("<|tool_call|>", "<|/tool_call|>"),
                    json_list("functools", ""), json_list("", "")}},
       {},
       {{"<|/tool|>"}}});
  all.push_back({{.name = "nemotron_json", .layouts = {json_list("<TOOLCALL>", "</TOOLCALL>")}, .after_text = "\n"}});
  all.push_back({{.name = "xlam", .layouts = {json_list("", "")}}});
  all.push_back(
      {{.name = "minimax",
        .layouts = {
            {.opening = "<tool_calls>\n", .head = kNameAndArguments, .tail = "}\n", .closing = "</tool_calls>"}}}});
  all.push_back({{.name = "apertus",
                  .layouts = {{.opening = "<|tools_prefix|>[",
                               .head = R"({"$NAME": )",
                               .tail = "}",
                               .separator = ", ",
                               .closing = "]<|tools_suffix|>"}},
                  .ends_thoughts = true,
                  .end_tokens = {"<|assistant_end|>"}}});
  all.push_back({{.name = "cohere_command3",
                  .layouts = {{.opening = "<|START_ACTION|>[\n    ",
                               .head = R"({"tool_call_id": "$INDEX", "tool_name": "$NAME", "parameters": )",
                               .tail = "}",
                               .separator = ",\n    ",
                               .closing = "\n]<|END_ACTION|>"}}},
                 {"cohere_command4"}});
  all.push_back({{.name = "command_r",
                  .layouts = {{.opening = "Action:\n```json\n[\n    ",
                               .head = "{\n        \"tool_name\": \"$NAME\",\n        \"parameters\": ",
                               .tail = "\n    }",
                               .separator = ",\n    ",
                               .closing = "\n]```",
                               .is_canonical = false}},
                  .after_text = "\n"}});
}

void add_literal_syntaxes(std::vector<KnownSyntax>& all) {
  // LFM2 writes JSON when it is asked to.
  all.push_back({{.name = "lfm2",
                  .layouts = {python_calls("<|tool_call_start|>[", ", ", "]<|tool_call_end|>"),
                              json_list("<|tool_call_start|>", "<|tool_call_end|>")}},
                 {},
                 {{"<|tool_call_start|>"}, {"<|tool_list_start|>"}, {"<|im_start|>system", "List of tools:", " ["}},
                 "<|tool_call_start|>"});
  all.push_back(
      {{.name = "pythonic",
        .layouts = {python_calls("[", ", ", "]"), python_calls("<|python_start|>[", ", ", "]<|python_end|>")}},
       {"llama4_pythonic"},
       {{"[func_name1("}}});
  all.push_back({{.name = "olmo3", .layouts = {python_calls("<function_calls>", "\n", "</function_calls>")}}});
  all.push_back({{.name = "gemma4",
                  .layouts = {gemma_calls("<|tool_call>", "<tool_call|>", "<|\"|>")},
                  .end_tokens = {"<|tool_response>", "<turn|>"}},
                 {},
                 {{"<|tool_call>call:"}}});
  all.push_back({{.name = "functiongemma",
                  .layouts = {gemma_calls("<start_function_call>", "<end_function_call>", "<escape>")},
                  .end_tokens = {"<start_function_response>"}},
                 {},
                 {{"<start_function_declaration>"}}});
}

}  // namespace

std::span<const KnownSyntax> known_syntaxes() {
  static const std::vector<KnownSyntax> known = [] {
    std::vector<KnownSyntax> all;
    add_tagged_syntaxes(all);
    add_json_syntaxes(all);
    add_literal_syntaxes(all);
    all.push_back({hermes_syntax("plain")});
    return all;
  }();
  return known;
}

const CallSyntax& call_syntax_named(std::string_view name) {
  std::string spelling(name);
  std::ranges::replace(spelling, '-', '_');
  for (const KnownSyntax& known : known_syntaxes()) {
    if (known.syntax.name == spelling || std::ranges::count(known.aliases, spelling) > 0) return known.syntax;
  }
  fail(ErrorKind::bad_setting, "--tool-call-parser '{}' is not one of: {}", name,
       reply::replaced(call_syntax_names(), "\n", " "));
}

std::string call_syntax_names() {
  constexpr std::size_t kColumns = 76;
  std::vector<std::string_view> names;
  for (const KnownSyntax& known : known_syntaxes()) names.emplace_back(known.syntax.name);
  std::ranges::sort(names);
  std::string list = "auto";
  for (const std::string_view name : names) {
    const std::size_t line = list.size() - (list.rfind('\n') + 1);
    list.append(line + name.size() > kColumns ? ",\n" : ", ").append(name);
  }
  return list;
}

}  // namespace quire
