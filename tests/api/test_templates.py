"""What is found out about a chat template, and fitted to it: text parts, efforts, and the format of calls."""

import functools
import json
import uuid
from contextlib import ExitStack

import pytest

from call_formats import gemma_call
from dialects import DIALECTS, MESSAGES, RESPONSES, Chat, Reply, check_next_turn_is_a_hit, tool
from harness import CHAT, HELLO
from scripted import ScriptedServer, hermes_call, template_file

TEXT = {"type": "string"}
TOOLS = [tool("read", path=TEXT), tool("write", text=TEXT, at={"type": "array"}, Mode={"type": "object"})]
READ = ("read", {"path": "007"})
WRITE = ("write", {"at": [1, -2.5, None], "Mode": {"a": True, "b": ["x"]}, "text": ' "é", {a:1} \\n\n' * 12})
GEMMAS = ["gemma4", "google-gemma-4-31B-it"]

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture(scope="module")
def serve(roomy):
    """Gives the one server of a template."""
    with ExitStack() as servers:
        yield functools.cache(
            lambda name: servers.enter_context(ScriptedServer(roomy, "--chat-template", template_file(name)))
        )


def prompt_of(server, messages=HELLO, **body):
    return server.post("/detokenize", tokens=server.post("/tokenize", messages=messages, **body)["tokens"])["prompt"]


def reads(server, words, path, **body):
    """Whether the prompt of a request in any dialect holds these words."""
    server.script({words: "<yes>"})
    limit = {"max_output_tokens" if path == RESPONSES else "max_tokens": 8}
    return "<yes>" in json.dumps(server.post(path, **limit, **body))


def parts(*texts, kind="text"):
    return [{"type": kind, "text": text} for text in texts]


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_text_parts_stay_apart(serve, role):
    messages = [{"role": role, "content": parts("One.", "", "Two.")}, *HELLO]
    assert f"{role}\nOne.\nTwo.<|im_end|>" in prompt_of(serve("hermes"), messages)


def test_blocks_stay_apart_in_messages_and_responses(serve):
    server, both = serve("hermes"), parts("One.", "Two.")
    assert reads(server, "system\nOne.\nTwo.", MESSAGES, system=both, messages=HELLO)
    result = {"type": "tool_result", "tool_use_id": "1", "content": both, "is_error": True}
    assert reads(server, "tool\nError: One.\nTwo.", MESSAGES, messages=[{"role": "user", "content": [result]}])
    asked = [{"role": "user", "content": parts("One.", "Two.", kind="input_text")}]
    assert reads(server, "user\nOne.\nTwo.", RESPONSES, input=asked)


def test_blocks_of_thoughts_stay_apart(serve):
    thoughts = [{"type": "thinking", "thinking": text, "signature": ""} for text in ("One.", "Two.")]
    messages = [*HELLO, {"role": "assistant", "content": [*thoughts, *parts("Yes.")]}, *HELLO]
    assert reads(serve("qwen_xml"), "<think>\nOne.\nTwo.\n</think>", MESSAGES, messages=messages)


def test_a_template_that_joins_parts_itself_is_left_to(serve):
    messages = [{"role": role, "content": parts("One.", "Two.")} for role in ("system", "user", "system")]
    expected = "system\nOne. Two. <turn|>\n<|turn>user\nOne.\nTwo.<turn|>\n<|turn>system\nOne.\nTwo.<turn|>"
    assert expected in prompt_of(serve("gemma4"), messages)


def test_parts_stay_apart_in_messages_that_are_merged(serve):
    roles = ["user", "system", "tool"]
    messages = [{"role": role, "content": parts(f"{role} 1.", f"{role} 2.")} for role in roles]
    expected = "user 1.\nuser 2.\n\nsystem 1.\nsystem 2.\n\n<tool_response>\ntool 1.\ntool 2.\n</tool_response>"
    assert expected in prompt_of(serve("no_tools"), messages)


@pytest.mark.parametrize(
    ("name", "body", "effort"),
    [
        ("qwen_xml", {"reasoning_effort": "minimal"}, "Effort: low"),
        ("qwen_xml", {"reasoning_effort": "high"}, "Effort: xhigh"),
        ("qwen_xml", {"reasoning_effort": "xhigh"}, "Effort: xhigh"),
        ("qwen_xml", {"reasoning": {"effort": "max"}}, "Effort: xhigh"),
        ("glm", {"reasoning_effort": "low"}, "Effort: high"),
        ("glm", {"reasoning_effort": "max"}, "Effort: max"),
        ("harmony", {"reasoning_effort": "max"}, "Reasoning: high"),
        ("harmony", {"reasoning_effort": "high", "thinking": {"type": "disabled"}}, "Reasoning: low"),
        ("mistral", {"reasoning_effort": "low"}, "Effort: high"),
        ("mistral", {"reasoning_effort": "none"}, "Effort: none"),
        ("mistral", {"reasoning_effort": "high", "enable_thinking": False}, "Effort: none"),
        ("mistral", {"enable_thinking": True}, "Effort: high"),
    ],
)
def test_a_template_gets_the_nearest_effort_that_it_knows(serve, name, body, effort):
    assert effort in prompt_of(serve(name), **body)


def test_claude_codes_settings_suit_a_template_that_refuses_high(serve):
    settings = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
    assert reads(serve("qwen_xml"), "Effort: xhigh", MESSAGES, messages=HELLO, **settings)


@pytest.mark.parametrize("name", GEMMAS)
@pytest.mark.parametrize(
    ("path", "body", "thinks"),
    [
        (MESSAGES, {}, False),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, True),
        (MESSAGES, {"output_config": {"effort": "high"}}, False),
        (MESSAGES, {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, False),
        (CHAT, {"reasoning_effort": "low"}, True),
        (CHAT, {"reasoning_effort": "none"}, False),
    ],
)
def test_gemma_thinks_when_it_is_asked_to(serve, name, path, body, thinks):
    assert reads(serve(name), "<|think|>", path, messages=HELLO, **body) == thinks


@pytest.mark.parametrize("name", GEMMAS)
@pytest.mark.parametrize("stream", [False, True])
@each_dialect
def test_gemmas_thoughts_text_and_calls_come_apart_and_go_back_as_a_full_hit(serve, name, dialect, stream):
    server = serve(name)
    chat = dialect(server, stream, TOOLS, enable_thinking=True, cache_salt=uuid.uuid4().hex).user("Go")
    server.say("<|channel>thought\nBoth, then.\n<channel|>On it." + gemma_call(*READ) + gemma_call(*WRITE))
    first = chat.reply()
    assert first == Reply("tool_calls", "On it.", "Both, then.", [READ, WRITE])
    history = list(chat.results(first.ids, "one", "two").history)
    check_next_turn_is_a_hit(chat, first)

    chat.history = history
    server.script({'{value:<|"|>two<|"|>}<tool_response|>': "<|channel>thought\nGood.<channel|>Done.", "<turn|>": "?"})
    assert chat.reply() == Reply("stop", "Done.", "Good.")


@pytest.mark.parametrize("name", GEMMAS)
def test_gemmas_forced_and_strict_calls_keep_to_their_schema(serve, name):
    server, colours = serve(name), [{"colour": colour} for colour in ("red", "green")]
    inner = tool("", strict=True, colour={"enum": ["red", "green"]})["parameters"]
    tools = [tool("paint", strict=True, wall=inner, door=inner)]
    valid = [[("paint", {"door": door, "wall": wall})] for door in colours for wall in colours]
    server.script({})
    assert Chat(server, tools=tools).user("Go").reply("paint").calls in valid
    server.say(gemma_call(*valid[1][0]))
    assert Chat(server, tools=tools).user("Go").reply("required").calls == valid[1]
    server.say(gemma_call("paint", {"door": {"colour": "blue"}}))
    assert Chat(server, tools=tools).user("Go").reply(parallel=False).calls in valid


def test_an_unknown_format_is_announced_and_plain_takes_its_place(roomy):
    with ScriptedServer(roomy, "--chat-template", template_file("unknown_calls")) as server:
        assert "unknown format, so Quire uses its own, 'plain'" in server.log()
        server.say(hermes_call(*READ))
        chat = Chat(server, tools=TOOLS, system="Be brief.", enable_thinking=False).user("Go")
        first = chat.reply()
        assert first == Reply("tool_calls", calls=[READ])
        tools = [{"type": "function", "function": function} for function in TOOLS]
        prompt = prompt_of(server, chat.results(first.ids, "the contents").history, tools=tools)
    assert prompt.count("The read tool.") == 1
    assert prompt.index("You have these tools") < prompt.index(hermes_call(*READ)) < prompt.index("the contents")


def test_a_template_that_needs_a_list_of_tools_gets_an_empty_one(roomy, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ tools | length }} tools{% for m in messages %}: {{ m.content }}{% endfor %}")
    with ScriptedServer(roomy, "--chat-template", template) as server:
        assert prompt_of(server) == "0 tools: Hello"
