// What needs no reference: error messages, the origin of each byte, limits and loading. The language itself is
// compared with `transformers` in test_template_reference.py.

#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "fixed_clock.h"
#include "support/support.h"
#include "text/chat_template.h"

namespace quire {
namespace {

using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;
using testing::ScratchFolder;

struct Case {
  std::string source;
  std::string expected;
};

Json json(std::string_view text) {
  return parse_json(text, "the test's JSON", ErrorKind::bad_request);
}

/// The text, with « and » around each range that came from the request.
std::string marked(const RenderedText& rendered) {
  std::string text = rendered.text;
  for (const ByteRange& range : rendered.from_request) {
    const std::size_t shift = text.size() - rendered.text.size();
    text.insert(range.end + shift, "»").insert(range.begin + shift, "«");
  }
  return text;
}

std::string render(const std::string& source, const Chat& chat, const jinja::Limits& limits = {}) {
  return marked(
      ChatTemplate::parse(source, "t.jinja", {{"bos_token", "<s>"}}).render(chat, testing::FixedClock(), limits));
}

std::string render(const std::string& source, const jinja::Limits& limits = {}) {
  const Json variables = json(R"({"s": " aé,ß ", "x": "x", "d": {"k\n": ["v", 1]}, "f": "<%s{}>", "year": "%Y"})");
  return render(source, {.messages = Json::array(), .variables = &variables}, limits);
}

void expect_texts(const std::vector<Case>& cases) {
  for (const auto& [source, expected] : cases) EXPECT_EQ(render(source), expected) << source;
}

void expect_errors(const std::vector<Case>& cases, const jinja::Limits& limits = {}) {
  for (const Case& each : cases) {
    EXPECT_THAT(error_of([&] { render(each.source, limits); }), HasSubstr(each.expected)) << each.source.substr(0, 200);
  }
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(TemplateLanguage, FollowsJinjaAndPython) {
  expect_texts({
      {"a\r\n  {% if true %}\r\nb\r\n  {% endif %}\r\nc\r\n", "a\nb\nc"},
      {"{{ [1.0, 1e16, none, (1,), {'a': \"it's\"}] }}", "[1.0, 1e+16, None, (1,), {'a': \"it's\"}]"},
      {"{{ -7 // 2 }} {{ -7 % 2 }} {{ 'añb'[1] }} {{ 'añb'[::-1] }} {{ '\u3000a' | trim }}", "-4 1 ñ bña a"},
      {"{% set a = 1 %}{% for n in [2, 3] if n > 2 %}{% set a = n %}{{ a }}{{ loop.last }}{% endfor %}{{ a }}",
       "3True1"},
      {"{% macro m(a, b=2) %}{{ a + b }}{{ caller() }}{% endmacro %}{% call m(1) %}!{% endcall %}", "3!"},
      {"{{ {'b': 'é', 'a': []} | tojson(indent=1) }}", "{\n \"b\": \"é\",\n \"a\": []\n}"},
      {"{{ tools }} {{ documents }} [{{ missing }}] {{ strftime_now('%b %Y') }}", "None None [] Mar 2025"},
  });
}

TEST(TemplateLanguage, ErrorsNameTheCauseAndTheLine) {
  expect_errors({
      {"\n{% include 'a' %}", "t.jinja: line 2: the tag 'include' is not supported"},
      {"\n{% if x %}\n\n", "line 2: this block lacks its 'endif'"},
      {"{% for a in x %}\n{% endif %}", "line 2: 'endif' belongs to no open block"},
      {"{# a\n#}{{ 'a\nb' 1 }}", "line 3: expected '}}', not '1'"},
      {"\n{{ a\n\n", "line 2: a tag lacks its '}}'"},
      {"{{ a § b }}", "line 1: unexpected character '§'"},
      {"{{ '\\ud800' }}", "the escape '\\ud800' is no character"},
      {"{% for a in x %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}", "'break' is outside a loop"},
      {"\xFF", "not valid UTF-8"},
      {"\n{{ x | urlize }}", "line 2: the filter 'urlize' is not supported"},
      {"{{ x is prime }}", "the test 'prime' is not supported"},
      {"{{ [1] | map('urlize') | list }}", "the filter 'urlize' is not supported"},
      {"{{ x.encode() }}", "the method 'encode' is not supported for a value of type str"},
      {"{% set s = namespace(l=[]) %}{{ s.l.pop() }}", "the list has no item for 'pop' at -1"},
      {"{{ [].append(1) }}", "'append' would change a list"},
      {"{{ 'a'\n+ d.content }}", "line 2: 'content' is undefined"},
      {"{{ x + [] }}", "'+' cannot combine values of type str and list"},
      {"{% macro m() %}\n\n{{ raise_exception('No ' ~ x) }}{% endmacro %}\n{{ m() }}", "line 3: No x"},
      {"{% set n = namespace() %}{% with %}{% macro m() %}{% endmacro %}{% set n.m = m %}{% endwith %}{{ n.m() }}",
       "after the end of the block that defines it"},
  });
}

TEST(TemplateOrigin, FollowsEachByteThroughEveryOperation) {
  expect_texts({
      {"{{ bos_token + x ~ 1 ~ x + x }}", "<s>«x»1«xx»"},
      {"{{ ('a' ~ s ~ 'b')[:3] }}|{{ s[-2] }}|{{ (x ~ 'ab')[::-1] }}|{{ (x ~ 'a') * 2 }}", "a« a»|«ß»|ba«x»|«x»a«x»a"},
      {"{{ s | trim }}|{{ (s ~ 'b').split(',') | join('-') }}|{{ '-'.join(s.split()) }}", "«aé,ß»|« aé»-«ß »b|«aé,ß»"},
      {"{{ s.replace('é', '<t>') }}|{{ 'a-b' | replace('-', x) }}|{{ x.join('ab') }}", "« a»<t>«,ß »|a«x»b|a«x»b"},
      {"{{ ('ß' ~ s ~ 'z') | upper }}|{{ (x ~ 'Y') | title }}", "SS« AÉ,SS »Z|«X»y"},
      {"{{ (x ~ ',a').partition(',') | join }}|{{ (s ~ '\n' ~ x) | indent(1) }}", "«x»,a|« aé,ß »\n «x»"},
      {"{{ d | tojson }}|{{ s | tojson(ensure_ascii=true) }}", R"({"«k\n»": ["«v»", 1]}|"« a\u00e9,\u00df »")"},
      {"{{ [1, 2] | tojson(indent=x, separators=(x, x)) }}", "[\n«x»1«x»\n«x»2\n]"},
      {"{{ d }}|{{ d | string | length }}|{{ f | e }}", "{'«k\\n»': ['«v»', 1]}|17|«&lt;%s{}&gt;»"},
      {"{{ d | first }}{{ d | dictsort | first | first }}|{{ {x: 1}.keys() | list }}", "«k\nk\n»|['«x»']"},
      {"{{ '<%3s>' % x }}|{{ '<{}>'.format(x) }}|{{ f % 'a' }}|{{ f.format('a') }}",
       "<  «x»>|<«x»>|«<»a«{}>»|«<%s»a«>»"},
      {"{{ 'a'.center(3, x) }}|{{ strftime_now(year) }}|{% for c in x ~ 'a' %}{{ c }}{% endfor %}",
       "«x»a«x»|«2025»|«x»a"},
      {"{% macro m(a) %}[{{ a }}]{% endmacro %}{% set b | upper %}{{ m(x) }}{% endset %}{{ b }}", "[«X»]"},
      {"{% set a = 'a' ~ x %}{% set b = a ~ x %}{% set c = a ~ 'c' %}{{ a }}|{{ b }}|{{ c }}|{{ b ~ b }}",
       "a«x»|a«xx»|a«x»c|a«xx»a«xx»"},
  });
}

TEST(TemplateOrigin, TrustsOnlyTheStandardRoleOfAMessage) {
  const Json messages = json(R"([{"role": "user", "content": "user"}, {"role": "end", "content": {"role": "user"}}])");
  EXPECT_EQ(
      render("{% for m in messages %}<|{{ m.role }}|>{{ m.content.role or m.content }}{% endfor %}", Chat{messages}),
      "<|user|>«user»<|«end»|>«user»");
}

TEST(TemplateOrigin, VariablesCannotReplaceTheChatOrAFunction) {
  for (const std::string name : {"messages", "tools", "add_generation_prompt", "raise_exception", "range"}) {
    const Json variables = {{name, 1}};
    EXPECT_THAT(error_of([&] { render("", {.messages = Json::array(), .variables = &variables}); }),
                HasSubstr("'chat_template_kwargs' cannot set '" + name + "'"));
  }
  const Json variables = {{"bos_token", "<s>"}};
  EXPECT_EQ(render("{{ bos_token }}", {.messages = Json::array(), .variables = &variables}), "«<s>»");
}

TEST(TemplateLimits, BoundTheSource) {
  const std::string too_deep = "nested deeper than the limit of 100 levels";
  expect_errors({
      {std::string((1 << 20) + 1, 'a'), "larger than the limit of 1"},
      {"{{ " + repeated("(", 10'000) + " }}", too_deep},
      {"{{ " + repeated("[{1: ", 10'000) + repeated("}]", 10'000) + " }}", too_deep},
      {"{{ " + repeated("not ", 10'000) + " }}", too_deep},
      {"{{ " + repeated("-", 10'000) + " }}", too_deep},
      {"{% for " + repeated("(", 10'000) + " %}", too_deep},
      {repeated("{% if 1 %}", 10'000), too_deep},
      {"{{ 1" + repeated(" + 1", 10'000) + " }}", "the limit of 500 operators"},
      {"{{ x" + repeated(" | trim", 10'000) + " }}", "the limit of 500 operators"},
  });
}

TEST(TemplateLimits, BoundSizeAndDepthByDefault) {
  const std::string loop = "{% set n = namespace(v=[]) %}{% for i in range(100000) %}";
  const std::string too_deep = "recurses deeper than the limit of 1000 levels";
  expect_errors({
      {"{{ 'x' * 10**9 }}", "a text is longer than the limit of 256"},
      {"{{ 'xx' * 2**63 }}", "a text is longer"},
      {"{{ x | center(10**12) }}", "a text is longer"},
      {"{{ '%9999999999d' % 1 }}", "a text is longer"},
      {"{{ [1] | tojson(indent=10**10) }}", "a text is longer"},
      {"{{ '%.9999999999f' % 1 }}", "precision is above the limit"},
      {"{{ range(10**9) }}", "a range is longer than the limit of 100000"},
      {"{{ dict(*range(5000)) }}", "the limit of 1000 arguments"},
      {"{{ 9 ** (9 ** 9) }}", "more than 128 bits"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", too_deep},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", too_deep},
      {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", too_deep},
      {"{% set n = namespace() %}{% set n.me = [n] %}{{ n }}", too_deep},
      {loop + "{% set n.v = [n.v] %}{% endfor %}", "a value is nested deeper than the limit of 256"},
      {loop + "{% set n.v = {1: n.v}.get %}{% endfor %}", "a value is nested deeper"},
  });
}

TEST(TemplateLimits, BoundWorkAndMemory) {
  const auto doubling = [](const std::string& start, const std::string& next, const std::string& use = "") {
    return "{% set n = namespace(v=" + start + ") %}{% for i in range(99) %}{% set n.v = " + next + " %}{% endfor %}" +
           use;
  };
  const std::string steps = "more than the limit of 2000000 steps";
  const std::string memory = "of memory";
  expect_errors(
      {
          {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", steps},
          {"{% macro m(n) %}{{ n and m(n - 1) ~ m(n - 1) or '' }}{% endmacro %}{{ m(99) }}", steps},
          {"{% set a = 'a' * 99999 %}{% for i in range(9999) %}{{ 'b' in a }}{% endfor %}", steps},
          {"{{ ('a' * 99999).rfind('a' * 9999 ~ 'b') }}", steps},
          {doubling("1", "[n.v, n.v]", "{{ n.v == n.v }}"), steps},
          {doubling("1", "[n.v, n.v]", "{{ n.v | tojson }}"), "a text is longer"},
          {doubling("x", "n.v ~ n.v"), "a text is longer"},
          {doubling("[1]", "n.v + n.v"), memory},
          {doubling("[]", "n.v + [('a' * 999) * 200]"), memory},
          {"{{ [1] * 10**9 }}", memory},
      },
      {.max_steps = 2'000'000, .max_memory = 4 << 20, .max_text = 256 << 10});
}

TEST(TemplateLimits, AllowLongChainsAndCyclesOfNamespaces) {
  EXPECT_EQ(
      render("{% set n = namespace() %}{% for i in range(100000) %}{% set n.next = namespace(next=n.next, top=n) %}"
             "{% endfor %}{{ n.next.top == n }}"),
      "True");
}

TEST(TemplateLimits, ALongChatTakesLinearWorkEvenWhenGatheredInAVariable) {
  constexpr std::size_t kMessages = 6000;
  const std::string content(5000, 'a');
  const Json messages(kMessages, {{"role", "user"}, {"content", content}});
  const ChatTemplate chat_template = ChatTemplate::parse(
      "{% set n = namespace(all='') %}{% for m in messages %}"
      "{% set n.all = n.all + '<' + messages[loop.index0].role + '>' + m.content.split('</think>')[-1] | trim %}"
      "{% endfor %}{{ n.all }}",
      "t.jinja");
  const RenderedText rendered =
      chat_template.render({messages}, testing::FixedClock(), {.max_steps = 2 * kMessages * content.size()});
  EXPECT_EQ(rendered.text.size(), kMessages * (content.size() + 6));
  EXPECT_EQ(rendered.from_request.size(), kMessages);
}

TEST(TemplateThreads, ShareATemplate) {
  const ChatTemplate chat_template = ChatTemplate::parse("{{ 'a' + messages[0].content + 'b' }}", "t.jinja");
  std::vector<std::jthread> threads;
  for (const std::string content : {"1", "2", "3"}) {
    threads.emplace_back([&chat_template, content] {
      const Json messages(1, {{"content", content}});
      for (int round = 0; round < 200; ++round) {
        EXPECT_EQ(chat_template.render({messages}, testing::FixedClock()).text, "a" + content + "b");
      }
    });
  }
}

std::string load_and_render(const ScratchFolder& folder, const Json* tools = nullptr) {
  const auto loaded = ChatTemplate::load(folder.path());
  return loaded ? marked(loaded->render({Json::array(), tools}, testing::FixedClock())) : "no template";
}

TEST(TemplateLoading, EachFileOutranksThoseBeforeIt) {
  const ScratchFolder folder;
  EXPECT_EQ(load_and_render(folder), "no template");
  const struct {
    const char* name;
    const char* content;
    const char* expected;
  } steps[] = {
      {"tokenizer_config.json", R"({"chat_template": null})", "no template"},
      {"chat_template.json", R"({"chat_template": "legacy"})", "legacy"},
      {"tokenizer_config.json", R"({"chat_template": "{{ bos_token }}", "bos_token": {"content": "<s>"}})", "<s>"},
      {"chat_template.jinja", "\xEF\xBB\xBF{{ bos_token }}file\r\n", "<s>file"},
      {"additional_chat_templates/default.jinja", "additional", "additional"},
      {"preprocessor_config.json", "{}", "legacy"},
  };
  for (const auto& [name, content, expected] : steps) {
    folder.write(name, content);
    EXPECT_EQ(load_and_render(folder), expected) << name;
  }
  const auto chosen = ChatTemplate::load(folder.path(), folder.write("mine.jinja", "{{ bos_token }}mine"));
  EXPECT_EQ(chosen.value().render({Json::array()}, testing::FixedClock()).text, "<s>mine");
}

TEST(TemplateLoading, ToolsPickTheTemplateForToolUse) {
  const ScratchFolder folder;
  const Json tools = Json::array();
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{% unused"},
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(load_and_render(folder), "plain");
  EXPECT_EQ(load_and_render(folder, &tools), "tools");
  folder.write("additional_chat_templates/tool_use.jinja", "only");
  EXPECT_EQ(load_and_render(folder, &tools), "only");
  EXPECT_THAT(error_of([&] { load_and_render(folder); }), HasSubstr("only for tool use"));
}

TEST(TemplateLoading, ABadFileIsNamed) {
  const struct {
    const char* name;
    const char* content;
    const char* expected;
  } cases[] = {
      {"chat_template.jinja", "\n{% if %}", "line 2: expected an expression"},
      {"tokenizer_config.json", R"({"chat_template": "{{"})", "'chat_template': line 1"},
      {"tokenizer_config.json", R"({"chat_template": [1]})", "must be a string, or a list"},
      {"chat_template.json", R"({"chat_template": 1})", "must be a string, or a list"},
      {"chat_template.json", "{", "not valid JSON"},
  };
  for (const auto& [name, content, expected] : cases) {
    const ScratchFolder folder;
    folder.write(name, content);
    EXPECT_THAT(error_of([&] { load_and_render(folder); }), AllOf(HasSubstr(name), HasSubstr(expected)));
  }
  const ScratchFolder folder;
  EXPECT_THAT(error_of([&] { ChatTemplate::load(folder.path(), folder.path() / "absent"); }), HasSubstr("absent"));
}

}  // namespace
}  // namespace quire
