"""`store`, `previous_response_id`, GET and DELETE."""

import shutil
import sqlite3
import stat
import uuid

import openai
import pytest

from dialects import RESPONSES, events_of, tool
from harness import CHAT, HELLO, MODELS, ROOT, Server, environment, error_of, wait_for
from scripted import hermes_call, think

TINY = MODELS / "llama"
SHORT = {"max_output_tokens": 8, "seed": 1, "top_logprobs": 2}


def status_of(server, response, **headers):
    return server.http.get(f"{RESPONSES}/{response['id']}", headers=headers).status_code


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_stored_by_default_and_can_be_deleted(tiny, stream):
    sent = tiny.http.post(RESPONSES, json={"input": "Hello", "stream": stream} | SHORT)
    response = events_of(sent)[-1]["response"] if stream else sent.json()
    assert response["store"] is True
    assert tiny.http.get(f"{RESPONSES}/{response['id']}").json() == response
    assert tiny.openai.responses.retrieve(response["id"]).id == response["id"]
    assert tiny.http.delete(f"{RESPONSES}/{response['id']}").json()["deleted"] is True
    with pytest.raises(openai.NotFoundError):
        tiny.openai.responses.delete(response["id"])
    error = error_of(tiny.http.post(RESPONSES, json={"input": "On", "previous_response_id": response["id"]}), 400)
    assert (error["param"], error["code"]) == ("previous_response_id", "previous_response_not_found")
    assert status_of(tiny, tiny.post(RESPONSES, input="Hello", store=False, **SHORT)) == 404


def test_a_chain_is_the_whole_history_without_earlier_instructions_and_is_a_hit(scripted):
    body = {"tools": [{"type": "function", "strict": False} | tool("open")], "cache_salt": uuid.uuid4().hex}
    scripted.say(think("Hm") + hermes_call("open", {}))
    first = scripted.post(RESPONSES, input="Go", **body)
    result = {"type": "function_call_output", "call_id": first["output"][1]["call_id"], "output": "ok"}
    scripted.say(think("Ah") + hermes_call("open", {}))
    second = scripted.post(RESPONSES, input=[result], previous_response_id=first["id"], **body)
    assert second["previous_response_id"] == first["id"]
    scripted.http.delete(f"{RESPONSES}/{first['id']}")

    scripted.script({})
    again = result | {"call_id": second["output"][1]["call_id"]}
    warm = scripted.post(RESPONSES, input=[again], previous_response_id=second["id"], **body, **SHORT)
    history = [{"role": "user", "content": "Go"}, *first["output"], result, *second["output"], again]
    cold = scripted.post(RESPONSES, input=history, **body | {"cache_salt": uuid.uuid4().hex}, **SHORT)
    assert warm["usage"]["input_tokens_details"]["cached_tokens"] == second["usage"]["total_tokens"] - 1
    assert warm["output"][0]["content"] == cold["output"][0]["content"]

    told = scripted.post(RESPONSES, input="Go", instructions="Be brief. " * 20, **SHORT)
    counts = [
        scripted.post(RESPONSES + "/input_tokens", **request)["input_tokens"]
        for request in (
            {"previous_response_id": told["id"]},
            {"input": [{"role": "user", "content": "Go"}, *told["output"]]},
        )
    ]
    assert counts[0] == counts[1]


def test_a_reference_stands_for_a_stored_item(tiny):
    [item] = tiny.post(RESPONSES, input="Hello", **SHORT)["output"]
    replies = [
        tiny.post(RESPONSES, input=[*HELLO, earlier, *HELLO], **SHORT)["output"][0]["content"]
        for earlier in (item, {"type": "item_reference", "id": item["id"]})
    ]
    assert replies[0] == replies[1]
    assert error_of(tiny.http.post(RESPONSES, json={"input": [{"id": "msg_1"}]}), 400)["param"] == "input[0].id"


def test_a_tenant_sees_only_its_own():
    other = {"Authorization": "Bearer theirs"}
    with Server(TINY, "--api-key", "ours", "--api-key", "theirs", key="ours") as server:
        response = server.post(RESPONSES, input="Hello", **SHORT)
        assert status_of(server, response, **other) == 404
        assert server.http.delete(f"{RESPONSES}/{response['id']}", headers=other).status_code == 404
        for body in [{"previous_response_id": response["id"]}, {"input": [{"id": response["output"][0]["id"]}]}]:
            error_of(server.http.post(RESPONSES, json=body, headers=other), 400)
        assert status_of(server, response) == 200


def test_the_store_is_bounded_and_the_largest_tenant_gives_way():
    flags = ["--response-store-size", "64KiB", "--api-key", "ours", "--api-key", "theirs"]
    with Server(TINY, *flags, key="ours") as server:
        theirs = server.post(RESPONSES, {"Authorization": "Bearer theirs"}, input="Hello", max_output_tokens=1)
        ours = [server.post(RESPONSES, input="x" * 1000, max_output_tokens=1) for _ in range(60)]
        wait_for(lambda: sum(status_of(server, one) == 200 for one in ours) < 32)
        assert (status_of(server, ours[0]), status_of(server, ours[-1])) == (404, 200)
        assert status_of(server, theirs, Authorization="Bearer theirs") == 200

        large = {"input": [HELLO[0] | {"note": "x" * 40_000}], "max_output_tokens": 1}
        assert server.post(RESPONSES, **large)["store"] is False
        assert error_of(server.http.post(RESPONSES, json=large | {"store": True}), 400)["param"] == "store"


def test_responses_expire_or_are_not_stored_at_all():
    with Server(TINY, "--response-expiry", 0.2) as server:
        response = server.post(RESPONSES, input="Hello", **SHORT)
        wait_for(lambda: status_of(server, response) == 404)
    with Server(TINY, "--response-store-size", 0) as server:
        response = server.post(RESPONSES, input="Hello", store=True, **SHORT)
        assert (response["store"], status_of(server, response)) == (False, 404)


def test_only_with_a_cache_dir_is_anything_written_and_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = environment(**dict.fromkeys(["HOME", "TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME"], str(tmp_path)))
    with Server(TINY, env=env) as server:
        lost = server.post(RESPONSES, input="Hello", **SHORT)
    assert list(tmp_path.iterdir()) == []

    disk = ("--cache-dir", tmp_path / "cache")
    with Server(TINY, *disk) as server:
        assert status_of(server, lost) == 404
        kept, deleted = (server.post(RESPONSES, input=text, **SHORT) for text in ("Hello " * 30, "a secret word"))
        expected = server.post(RESPONSES, input="On", previous_response_id=kept["id"], cache_salt="cold", **SHORT)
    with Server(TINY, *disk) as server:
        assert server.http.get(f"{RESPONSES}/{kept['id']}").json() == kept
        warm = server.post(RESPONSES, input="On", previous_response_id=kept["id"], **SHORT)
        assert warm["usage"]["input_tokens_details"]["cached_tokens"] > 0
        assert warm["output"][0]["content"] == expected["output"][0]["content"]
        assert server.http.delete(f"{RESPONSES}/{deleted['id']}").status_code == 200
    folder = tmp_path / "cache/responses"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not any(b"a secret word" in file.read_bytes() for file in folder.iterdir())


def test_format_1_still_opens(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/responses_v1", tmp_path, dirs_exist_ok=True)
    with sqlite3.connect(tmp_path / "responses/responses.sqlite") as database:
        [(stored_id,)] = database.execute("SELECT id FROM responses")
    with Server(TINY, "--cache-dir", tmp_path) as server:
        stored = server.http.get(f"{RESPONSES}/{stored_id}").json()
        on, whole = {"previous_response_id": stored_id, "input": HELLO}, {"input": [*HELLO, *stored["output"], *HELLO]}
        replies = [server.post(RESPONSES, **body, **SHORT)["output"][0]["content"] for body in (on, whole)]
        assert replies[0] == replies[1]


@pytest.mark.parametrize("fault", ["damaged", "later version"])
def test_a_file_that_cannot_be_used_is_left_alone_and_responses_stay_in_memory(fault, tmp_path):
    file = shutil.copytree(ROOT / "tests/fixtures/responses_v1", tmp_path / "cache") / "responses/responses.sqlite"
    content = file.read_bytes()
    file.write_bytes(content := b"x" * 9000 if fault == "damaged" else content[:63] + b"\2" + content[64:])
    with Server(TINY, "--cache-dir", tmp_path / "cache") as server:
        response = server.post(RESPONSES, input="Hello", **SHORT)
        server.post(RESPONSES, input="On", previous_response_id=response["id"], **SHORT)
        assert "responses.sqlite" in error_of(server.http.get(f"{RESPONSES}/resp_1"), 500)["message"]
    assert file.read_bytes()[100:] == content[100:]


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_completion_is_stored_on_request(scripted, stream):
    scripted.say("So\n" + hermes_call("open", {}))
    body = {"messages": HELLO, "tools": [{"type": "function", "function": tool("open")}]}
    parts = scripted.stream(CHAT, **body, store=True) if stream else [scripted.post(CHAT, **body, store=True)]
    message = scripted.openai.chat.completions.retrieve(parts[0]["id"]).choices[0].message
    assert (message.content, message.tool_calls[0].function.name) == ("So", "open")
    assert message.tool_calls[0].id in str(parts)
    assert status_of(scripted, parts[0]) == 404
    assert scripted.openai.chat.completions.delete(parts[0]["id"]).deleted
    assert scripted.http.get(f"{CHAT}/{scripted.post(CHAT, **body)['id']}").status_code == 404
