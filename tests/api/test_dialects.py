"""What agents need, in every dialect, streamed and not."""

import base64
import json
import uuid

import anthropic
import openai
import pytest

from dialects import DIALECTS, Chat, Reply, check_next_turn_is_a_hit, tool
from harness import MODELS, ROOT, Server
from images import noise, png
from scripted import THINKING_TEMPLATE, ScriptedServer, hermes_call, think, xml_call

TEXT = {"type": "string"}
TOOLS = [tool("read", path=TEXT), tool("write", z=TEXT, a={"type": "integer"}, m=TEXT)]
READ = ("read", {"path": "a.txt"})
WRITE = ("write", {"z": '  two spaces, "é" \u2028 and a line\n' * 6, "a": 7, "m": "007"})
COLOUR = {"enum": ["red", "green"]}
PAINT = [tool("paint", strict=True, colour=COLOUR), tool("wash", strict=True, hot={"type": "boolean"})]
ANSWER = PAINT[0]["parameters"]

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture(params=[(kind, stream) for kind in DIALECTS for stream in (False, True)], ids=str)
def start(request, scripted):
    """Starts a chat that shares no cached state with another."""
    dialect, stream = request.param
    scripted.script({})
    return lambda server=scripted, **options: dialect(server, stream, cache_salt=uuid.uuid4().hex, **options).user("Go")


@pytest.fixture(scope="module")
def budgeted(roomy):
    with ScriptedServer(roomy, "--chat-template", THINKING_TEMPLATE, "--reasoning-budget", "6") as server:
        yield server


@pytest.fixture(scope="module")
def xml(roomy):
    with ScriptedServer(roomy, "--chat-template", ROOT / "tests/fixtures/templates/qwen_xml.jinja") as server:
        yield server


@pytest.fixture(scope="module")
def seeing():
    with Server(MODELS / "qwen3_5_vision", strict=True) as server:
        yield server


def test_thoughts_text_and_parallel_calls_come_apart_and_go_back_as_a_full_hit(scripted, start):
    scripted.say(think("Both, then.") + "On it.\n" + hermes_call(*READ) + "\n" + hermes_call(*WRITE))
    chat = start(tools=TOOLS, system="Be brief.")
    first = chat.reply()
    assert first == Reply("tool_calls", "On it.", "Both, then.", [READ, WRITE])
    assert list(first.calls[1][1]) == ["z", "a", "m"]
    assert len(set(first.ids)) == 2
    assert 0 < first.thought_tokens < first.generated
    check_next_turn_is_a_hit(chat.results(first.ids, "one", "two"), first)


def test_a_call_without_text_goes_back_as_a_full_hit(scripted, start):
    scripted.say(hermes_call(*WRITE))
    chat = start(tools=TOOLS)
    first = chat.reply()
    assert first == Reply("tool_calls", calls=[WRITE])
    check_next_turn_is_a_hit(chat.results(first.ids, "done"), first)


def test_raw_arguments_keep_their_white_space_and_take_their_schemas_types(xml, start):
    xml.say(xml_call(*WRITE))
    chat = start(xml, tools=TOOLS)
    first = chat.reply()
    assert first == Reply("tool_calls", calls=[WRITE])
    check_next_turn_is_a_hit(chat.results(first.ids, "done"), first)


@pytest.mark.parametrize("limit", [30, 200])
def test_a_limit_inside_a_call_is_length(scripted, start, limit):
    scripted.say(hermes_call(*WRITE))
    reply = start(tools=TOOLS).reply(max_tokens=limit)
    assert (reply.finish, reply.generated) == ("length", limit)


def test_a_limit_inside_thinking_leaves_the_thoughts_in_their_field(scripted, start):
    scripted.say(think("1234567890" * 4) + "Done.")
    assert start().reply(max_tokens=len("<think>\n") + 5) in [
        Reply("length", thoughts="1234567"[:n]) for n in (5, 6, 7)
    ]


def test_one_call_at_most_without_parallel_calls(scripted, start):
    scripted.say(hermes_call(*READ) + "\n" + hermes_call(*WRITE))
    assert start(tools=TOOLS).reply(parallel=False) == Reply("tool_calls", calls=[READ])


def test_a_choice_of_none_makes_no_call_and_keeps_the_prompt(scripted, start):
    scripted.say(hermes_call(*READ))
    free, barred = (start(tools=TOOLS).reply(choice, max_tokens=100) for choice in (None, "none"))
    assert (free.calls, barred.calls) == ([READ], [])
    assert free.prompt == barred.prompt


def test_a_random_model_makes_the_calls_that_it_is_told_to(start):
    named = start(tools=PAINT).reply("wash", enable_thinking=False)
    assert named in [Reply("tool_calls", calls=[("wash", {"hot": hot})]) for hot in (False, True)]
    required = start(tools=PAINT[:1]).reply("required", parallel=False, enable_thinking=False)
    assert required in [Reply("tool_calls", calls=[("paint", {"colour": colour})]) for colour in COLOUR["enum"]]


def test_a_strict_tool_overrules_the_model(scripted, start):
    scripted.say(hermes_call("paint", {"colour": "blue"}))
    reply = start(tools=PAINT).reply(parallel=False)
    assert reply.calls in [[("paint", {"colour": colour})] for colour in COLOUR["enum"]]


def test_a_schema_binds_the_answer_and_not_the_thoughts(scripted, start):
    scripted.say(think("Not JSON at all.") + "Nor is this.")
    reply = start().reply(schema=ANSWER)
    assert (reply.finish, reply.thoughts) == ("stop", "Not JSON at all.")
    assert json.loads(reply.text) in [{"colour": colour} for colour in COLOUR["enum"]]


def test_a_budget_ends_the_thinking_and_a_requests_own_replaces_the_flags(budgeted, start):
    budgeted.say(think("1234567890" * 3) + "Done.")
    by_flag, by_request = start(budgeted).reply(max_tokens=60), start(budgeted).reply(thinking_budget=12, max_tokens=60)
    assert (by_flag.thoughts, by_request.thoughts) == ("12345", "12345678901")  # The line break is a token.
    assert start(budgeted).reply(thinking_budget=100) == Reply("stop", "Done.", "1234567890" * 3)


def test_a_stop_string_ends_the_answer_only(scripted, start):
    scripted.say(think("Say END.") + "The END of it.")
    assert start().reply(stop=["END"]) == Reply("stop", "The ", "Say END.")


def test_every_dialect_gives_the_model_the_same_prompt(scripted):
    scripted.script({"Go": think("Hm.") + hermes_call(*READ), "the contents": "Done."})
    salt, replies = uuid.uuid4().hex, []
    for dialect in DIALECTS:
        chat = dialect(scripted, tools=TOOLS, system="Be brief.", cache_salt=salt).user("Go")
        replies.append(chat.results(chat.reply().ids, "the contents").reply())
    assert replies == [Reply("stop", "Done.")] * 3
    assert [reply.cached for reply in replies[1:]] == [replies[0].prompt - 1] * 2


@each_dialect
def test_a_system_message_in_mid_chat_stays_in_place(scripted, dialect):
    scripted.say("Yes.")
    chat = dialect(scripted, system="Be brief.", cache_salt=uuid.uuid4().hex).user("Go")
    first = chat.reply()
    chat.history.append({"role": "system", "content": "It is late."})
    check_next_turn_is_a_hit(chat.user("Again"), first)
    scripted.script({"Yes.": "It was dropped or moved.", "user\nIt is late.": "It is there."})
    assert chat.user("And now?").reply().text == "It is there."


@each_dialect
def test_only_the_same_salt_reuses_anything(scripted, dialect):
    scripted.script({})
    one, other = uuid.uuid4().hex, uuid.uuid4().hex
    replies = [dialect(scripted).user("Go").reply(max_tokens=8, cache_salt=salt) for salt in (one, other, one)]
    assert [reply.cached for reply in replies] == [0, 0, replies[0].prompt - 1]
    assert replies[0] == replies[1] == replies[2]


@each_dialect
def test_the_extra_fields_mean_what_they_do_in_chat(scripted, dialect):
    scripted.script({})
    extra = {"top_k": 9, "min_p": 0.1, "repetition_penalty": 1.5, "ignore_eos": True, "min_tokens": 3, "priority": 1}
    extra |= {"chat_template_kwargs": {"enable_thinking": False}, "max_tokens": 24}
    reply = dialect(scripted).user("Go").reply(**extra)
    assert reply == Chat(scripted).user("Go").reply(**extra)
    assert reply != dialect(scripted).user("Go").reply(max_tokens=24)


@each_dialect
def test_the_model_sees_a_image_in_a_message_and_in_a_result(seeing, dialect):
    def ask(seed, in_result):
        image = dialect.image(base64.b64encode(png(noise(32, 32, seed))).decode())
        chat = dialect(seeing, tools=PAINT, temperature=0).user("Look" if in_result else [image])
        if in_result:
            chat.results(chat.reply("wash").ids, [image])
        return chat.reply("none", max_tokens=24)

    for in_result in (False, True):
        first, other, again = (ask(seed, in_result) for seed in (1, 2, 1))
        assert first == again != other
        assert again.cached >= again.prompt - 16  # A recurrent model resumes where its generation prompt starts.


@each_dialect
def test_an_impossible_request_is_refused_before_its_stream(scripted, dialect):
    unenforceable = {"type": "array", "uniqueItems": True, "unevaluatedItems": {"type": "string"}}
    for tools, options, cause in [
        (TOOLS, {"choice": "erase"}, "erase"),
        ([], {"choice": "required"}, "tool_choice"),
        ([tool("")], {}, "name"),
        ([], {"schema": unenforceable}, "uniqueItems|unevaluatedItems"),
    ]:
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=cause):
            dialect(scripted, True, tools).user("Go").reply(**options)
