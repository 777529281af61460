"""Why a request missed the cache, in each dialect."""

import base64
import copy
import random
import re
import uuid

import pytest

from dialects import DIALECTS, Chat, Messages, Responses, anthropic_client, events_of, tool
from harness import CHAT, COMPLETIONS, MODELS, Server, token_ids, wait_for
from images import noise, png
from scripted import ScriptedServer, sample_template, think

SYSTEM = (
    "You are the clerk of a bindery, naïve but exact. The time is {}. Count every sheet, and report what is missing."
)
MORNING, NOON = SYSTEM.format("09:15"), SYSTEM.format("12:40")
TOOLS = [tool("count", sheets={"type": "integer"}), tool("fold"), tool("sew")]
LONGEST_TOKEN = 6

SYSTEM_FIELD = {Chat: "messages[0].content", Messages: "system", Responses: "instructions"}
SECOND_QUESTION = {Chat: "messages[3].content", Messages: "messages[2].content", Responses: "input[2].content"}
THOUGHTS = {Chat: "messages[2].reasoning_content", Messages: "messages[1]", Responses: "input[1]"}
IMAGE = {
    Chat: "messages[1].content[1].image_url",
    Messages: "messages[0].content[1].source",
    Responses: "input[0].content[1].image_url",
}

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


class Caller:
    """One client, with a salt of its own."""

    def __init__(self, server, dialect=Chat, key=None):
        self.server, self.dialect, self.salt = server, dialect, uuid.uuid4().hex
        self.headers = {"Authorization": f"Bearer {key}"} if key else None

    def body(self, history, system=MORNING, tools=(), max_tokens=1, **extra):
        chat = self.dialect(self.server, tools=tools, system=system)
        chat.history = history
        options = {key: value for key, value in chat.options(None, True, None, max_tokens).items() if value}
        return options | {"model": "any", "seed": 1, "cache_salt": self.salt} | extra

    def miss(self, history, **options):
        reply = self.reply = self.server.post(self.dialect.path, self.headers, **self.body(history, **options))
        if self.dialect is Messages:
            miss = reply["diagnostics"] and reply["diagnostics"]["cache_miss_reason"]
            self.cached, computed = reply["usage"]["cache_read_input_tokens"], reply["usage"]["input_tokens"]
        else:
            kind = "prompt_tokens" if self.dialect is Chat else "input_tokens"
            details = reply["usage"][f"{kind}_details"]
            miss, self.cached = details["cache_miss"], details["cached_tokens"]
            computed = reply["usage"][kind] - self.cached
        assert miss is None or miss["missed_tokens"] == computed
        return miss and (miss["reason"], miss["param"], miss["offset"])

    def answer(self):
        """The last reply, as the next request would hold it."""
        if self.dialect is Chat:
            return [self.reply["choices"][0]["message"]]
        if self.dialect is Messages:
            return [{"role": "assistant", "content": self.reply["content"]}]
        return self.reply["output"]


def check_change(miss, param, place):
    assert miss[:2] == ("changed", param)
    assert place - LONGEST_TOKEN < miss[2] <= place


def raw_miss(server, prompt, **body):
    miss = server.post(COMPLETIONS, prompt=prompt, **{"max_tokens": 1} | body)["usage"]["prompt_tokens_details"]
    return miss["cache_miss"] and tuple(miss["cache_miss"][key] for key in ("reason", "param", "offset"))


@pytest.fixture
def server(scripted):
    scripted.script({})
    return scripted


@each_dialect
def test_a_first_request_is_new_and_a_repeat_or_a_next_turn_is_no_miss(server, dialect):
    server.say(think("Let me count.") + "Eight.")
    caller = Caller(server, dialect)
    for expected in [("new", None, None), None]:
        assert caller.miss(turns("How many?"), max_tokens=100) == expected
    assert caller.miss([*turns("How many?"), *caller.answer(), *turns("And now?")]) is None
    assert caller.miss(turns("Something else."), system="Another matter altogether.") == ("new", None, None)


@each_dialect
@pytest.mark.parametrize("question", ["How many?", "Another question."])
def test_a_timestamp(server, dialect, question):
    caller = Caller(server, dialect)
    caller.miss(turns("How many?"), tools=TOOLS)
    check_change(caller.miss(turns(question), system=NOON, tools=TOOLS), SYSTEM_FIELD[dialect], NOON.index("12:40"))


@each_dialect
def test_tools_that_are_reordered_added_or_dropped(server, dialect):
    caller = Caller(server, dialect)
    caller.miss(turns("How many?"), tools=TOOLS)
    assert caller.miss(turns("How many?"), tools=[TOOLS[0], TOOLS[2], TOOLS[1]]) == ("changed", "tools[1]", None)
    assert caller.miss(turns("How many?"), tools=[*TOOLS, tool("glue")]) == ("changed", "tools[3]", None)
    assert caller.miss(turns("How many?"), tools=TOOLS[:2]) == ("changed", "tools", None)


@each_dialect
def test_an_edited_turn_is_found_among_other_conversations(server, dialect):
    caller = Caller(server, dialect)
    caller.miss(turns("One?", "Yes.", "Are the shéets of the second quire folded?", "No.", "Why?"))
    caller.miss(turns("Two?", "No.", "Are the shéets of the second quire sewn?", "No.", "Why?"))
    edited = "Are the shéets of the second quire sewn?"
    miss = caller.miss(turns("One?", "Yes.", edited, "No.", "Why?"))
    check_change(miss, SECOND_QUESTION[dialect], edited.index("sewn"))


@each_dialect
@pytest.mark.parametrize("was_sent_back", [False, True])
def test_dropped_thinking(server, dialect, was_sent_back):
    server.say(think("Let me count.") + "Eight.")
    caller = Caller(server, dialect)
    caller.miss(turns("How many?"), max_tokens=100)
    if was_sent_back:
        assert caller.miss([*turns("How many?"), *caller.answer(), *turns("And now?")]) is None
    assert caller.miss(turns("How many?", "Eight.", "And now?")) == ("changed", THOUGHTS[dialect], None)


def test_thinking_that_the_template_drops(roomy):
    with ScriptedServer(roomy, "--chat-template", sample_template("Qwen3")) as server:
        server.say(think("Let me count.") + "Eight.")
        caller = Caller(server)
        caller.miss(turns("How many?"), max_tokens=100)
        miss = caller.miss([*turns("How many?"), *caller.answer(), *turns("And now?")])
        assert miss == ("changed", THOUGHTS[Chat], None)


def test_an_edited_reply_and_a_changed_setting(server):
    server.say("There are eight sheets.")
    caller = Caller(server)
    caller.miss(turns("How many?"), max_tokens=100)
    check_change(caller.miss(turns("How many?", "There are nine sheets.", "Sure?")), "messages[2].content", 10)
    miss = caller.miss(turns("How many?", "There are nine sheets.", "Sure?"), reasoning_effort="high")
    assert miss[0] == "changed" and miss[1] in ("enable_thinking", "reasoning_effort")


@pytest.mark.parametrize("model", ["qwen3_vl", "qwen3_5_vision"])
def test_another_image(model):
    with Server(MODELS / model) as server:
        for dialect in DIALECTS:
            text = {"type": "input_text" if dialect is Responses else "text", "text": "See:"}
            caller = Caller(server, dialect)
            for seed, expected in [(1, ("new", None, None)), (2, ("changed", IMAGE[dialect], None))]:
                image = dialect.image(base64.b64encode(png(noise(64, 64, seed))).decode())
                assert caller.miss(turns([text, image])) == expected


@each_dialect
def test_an_eviction_is_all_that_depends_on_another_tenant(dialect):
    with Server(MODELS / "llama", "--api-key", "ann", "--api-key", "bob", "--cache-memory", "512KiB") as server:
        ann, bob = Caller(server, dialect, "ann"), Caller(server, dialect, "bob")
        bob.salt = ann.salt
        ann.miss(turns("How many?"))
        assert bob.miss(turns("How many?"), system=NOON) == ("new", None, None)
        # More requests than a history holds.
        server.post(COMPLETIONS, bob.headers, prompt=token_ids(980, 0), max_tokens=1)
        for seed in range(1100):
            server.post(COMPLETIONS, bob.headers, prompt=token_ids(8, seed), max_tokens=1, cache_salt=str(seed))
        assert ann.miss(turns("How many?")) == ("evicted", None, None)
        assert ann.miss(turns("How many?")) is None


def test_another_salt_and_a_deleted_cache_know_nothing(server):
    caller = Caller(server)
    caller.miss(turns("How many?"))
    assert Caller(server).miss(turns("How many?"), system=NOON) == ("new", None, None)
    assert server.http.delete("/v1/cache").status_code == 200
    view = server.http.get("/v1/cache/view").json()
    assert view["recent"] == view["conversations"] == []
    assert caller.miss(turns("How many?")) == ("new", None, None)


def test_raw_prompts(tiny, cold):
    salt = {"cache_salt": uuid.uuid4().hex}
    assert raw_miss(tiny, MORNING, **salt) == ("new", None, None)
    assert raw_miss(tiny, MORNING + "\nGo on.", **salt) is None
    check_change(raw_miss(tiny, NOON, **salt), "prompt", NOON.index("12:40"))
    assert raw_miss(tiny, NOON, echo=True, logprobs=1, **salt) == ("disabled", None, None)
    assert raw_miss(cold, NOON) == ("disabled", None, None)


def test_a_recurrent_model_goes_back_to_a_checkpoint_but_still_names_a_timestamp():
    with Server(MODELS / "qwen3_5") as server:
        raw_miss(server, token_ids(200, 1))
        assert raw_miss(server, token_ids(150, 1) + [5, 5]) == ("checkpoint", None, None)
        assert raw_miss(server, token_ids(150, 1) + [6, 6]) == ("changed", "prompt", None)
        caller = Caller(server)
        caller.miss(turns("How many?"))
        check_change(caller.miss(turns("How many?"), system=NOON), SYSTEM_FIELD[Chat], NOON.index("12:40"))


def test_a_conversation_that_comes_back_from_the_disk_is_no_miss(tmp_path):
    with Server(MODELS / "llama", "--cache-dir", tmp_path) as server:
        caller = Caller(server)
        caller.miss(turns("One?", "Yes.", "Two?"))
    with Server(MODELS / "llama", "--cache-dir", tmp_path) as caller.server:
        assert caller.miss(turns("One?", "Yes.", "Two?", "No.", "Three?")) is None


def test_anthropics_client_reads_the_reason_whole_and_streamed(server):
    caller = Caller(server, Messages)
    caller.miss(turns("How many?"), tools=TOOLS)
    changes = {
        "system_changed": caller.body(turns("How many?"), NOON, TOOLS),
        "tools_changed": caller.body(turns("How many?"), NOON, TOOLS[::-1]),
        "messages_changed": caller.body(turns("How few?"), NOON, TOOLS),
    }
    with anthropic_client(server) as client:
        for at, (kind, body) in enumerate(changes.items()):
            body["extra_body"] = {name: body.pop(name) for name in ("seed", "cache_salt")}
            if at % 2:
                with client.messages.stream(**body) as stream:
                    message = stream.get_final_message()
            else:
                message = client.messages.create(**body)
            reason = message.diagnostics.cache_miss_reason
            assert (reason.type, reason.cache_missed_input_tokens) == (kind, message.usage.input_tokens)


def test_streams_the_log_the_metrics_and_the_view_say_the_same():
    with Server(MODELS / "llama") as server:
        caller = Caller(server)
        caller.miss(turns("How many?"))
        body = caller.body(turns("How many?"), NOON, stream_options={"include_usage": True})
        last = server.stream(CHAT, **body)[-1]
        details = last["usage"]["prompt_tokens_details"]
        miss = details["cache_miss"]
        view = server.http.get("/v1/cache/view").json()
        assert [request["cache_miss"]["reason"] for request in view["recent"]] == ["changed", "new"]
        assert view["recent"][0]["cache_miss"] == miss
        later, earlier = view["conversations"]
        assert last["id"].startswith(later["id"]) and last["id"] != later["id"]
        assert later["tokens"] == last["usage"]["prompt_tokens"]
        assert (later["shares_with"], later["shared_tokens"]) == (earlier["id"], details["cached_tokens"] // 32 * 32)
        counted = r'^quire_cache_missed_tokens_total{.*reason="changed"} (\d+)'
        assert int(re.search(counted, server.http.get("/metrics").text, re.MULTILINE)[1]) == miss["missed_tokens"]
        where = f" miss=changed miss_param=messages[0].content miss_offset={miss['offset']}\n"
        line = re.compile(r"generated=\d+ finish=\w+ first_token=\S+ time=\S+" + re.escape(where))
        wait_for(lambda: line.search(server.log()))

        caller.dialect = Responses
        events = events_of(server.http.post(Responses.path, json=caller.body(turns("How few?"), NOON, stream=True)))
        assert events[-1]["response"]["usage"]["input_tokens_details"]["cache_miss"]["param"] == "input[0].content"


def text_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_a_part_that_the_last_message_has_gained(server):
    caller = Caller(server)
    caller.miss(turns(text_parts("How many?")))
    assert caller.miss(turns(text_parts("How many?", "Be quick.")))[:2] == ("changed", "messages[1].content[1].text")


def test_after_any_edit_the_field_that_is_named_is_in_the_request(server):
    dice = random.Random(1)
    call = {"id": "call_1", "type": "function", "function": {"name": "fold", "arguments": "{}"}}

    def content():
        words = dice.choices(["", " ", "One.", "Twö sheets"], k=dice.randrange(3))
        return dice.choice(["".join(words), text_parts(*words, "Sew.")])

    def edit(history):
        at = dice.choice([-1, dice.randrange(len(history))])
        match dice.randrange(5):
            case 0:
                del history[max(at, 1) :]
            case 1:
                history[at]["content"] = content()
            case 2 if history[at]["role"] == "assistant":
                history[at] |= dice.choice([{"reasoning_content": dice.choice(["", "Hm."])}, {"tool_calls": [call]}])
            case _:
                history.append({"role": dice.choice(["user", "assistant", "assistant"]), "content": content()})

    changes = 0
    for _ in range(30):
        caller, history = Caller(server), turns("How many?")
        for _ in range(12):
            edit(history := copy.deepcopy(history))
            last = history[-1]
            continues = last["role"] == "assistant" and "tool_calls" not in last and dice.random() < 0.7
            body = caller.body(history, max_tokens=3, continue_final_message=continues)
            miss = server.post(CHAT, **body)["usage"]["prompt_tokens_details"]["cache_miss"]
            if not miss or not miss["param"]:
                continue
            changes += 1
            field = body
            for step in re.findall(r"\w+", miss["param"]):
                field = field[int(step) if step.isdigit() else step]
            assert miss["offset"] is None or miss["offset"] <= len(field), (miss, body)
    assert changes > 30
