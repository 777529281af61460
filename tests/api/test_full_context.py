"""What happens at the end of the context."""

import subprocess

from dialects import RESPONSES
from harness import BINARY, CHAT, HELLO, MODELS, Server, environment, error_of
from images import image, noise, png
from scripted import ScriptedServer

TINY = MODELS / "llama"
SHORT = {"max_output_tokens": 4, "seed": 1, "top_logprobs": 2}
SYSTEM = {"role": "system", "content": "Keep this."}


def turns(count):
    roles = ["user", "assistant"] * count
    return [{"role": role, "content": f"Message {at}. " + "Filler. " * 5} for at, role in enumerate(roles[:-1])]


def test_truncation_drops_the_oldest_turns_in_steps_so_that_most_turns_are_hits(tiny, cold):
    assert error_of(tiny.http.post(RESPONSES, json={"input": turns(30)}), 400)["code"] == "context_length_exceeded"
    hits = 0
    for count in range(30, 50):
        history = turns(count)
        reply = tiny.post(RESPONSES, input=[SYSTEM, *history], truncation="auto", **SHORT)
        usage = reply["usage"]
        hits += usage["input_tokens_details"]["cached_tokens"] > usage["input_tokens"] / 2
    assert hits >= 17

    def tokens(start):
        return cold.post(RESPONSES + "/input_tokens", input=[SYSTEM, *history[start:]])["input_tokens"]

    start = next(start for start in range(0, len(history), 2) if tokens(start) == usage["input_tokens"])
    assert (
        cold.post(RESPONSES, input=[SYSTEM, *history[start:]], **SHORT)["output"][0]["content"]
        == reply["output"][0]["content"]
    )
    error_of(
        tiny.http.post(
            RESPONSES, json={"input": [*history, {"role": "user", "content": "x" * 3000}], "truncation": "auto"}
        ),
        400,
    )


def test_truncation_keeps_an_agents_task(roomy):
    history = [{"role": "user", "content": "The task."}]
    for at in range(40):
        history += [
            {"type": "function_call", "call_id": f"c{at}", "name": "open", "arguments": f'{{"door": {at}}}'},
            {"type": "function_call_output", "call_id": f"c{at}", "output": "Filler. " * 10},
        ]
    with ScriptedServer(roomy, "--max-context", 1024) as server:
        server.script({"The task.<|im_end|>\n<|im_start|>assistant": "Kept."})
        reply = server.post(RESPONSES, input=history, truncation="auto")
        assert reply["output"][0]["content"][0]["text"] == "Kept."


def test_truncation_drops_the_images_of_dropped_turns():
    def showing(seed):
        return {
            "role": "user",
            "content": [{"type": "input_image", "image_url": image(png(noise(64, 64, seed)))["image_url"]["url"]}],
        }

    with Server(MODELS / "qwen3_vl", "--max-context", 256) as server:
        history = [showing(1), {"role": "assistant", "content": "x" * 300}, showing(2)]
        replies = [server.post(RESPONSES, input=items, truncation="auto", **SHORT) for items in (history, history[2:])]
        assert replies[0]["output"][0]["content"] == replies[1]["output"][0]["content"]


def test_the_terminal_chat_drops_its_oldest_turns_and_says_so():
    command = [BINARY, "chat", TINY, "--max-context", "256", "--max-tokens", "8"]
    lines = "".join(f"Message {at}. {'Filler. ' * 4}\n" for at in range(12))
    ended = subprocess.run(command, input=lines, capture_output=True, text=True, errors="replace", env=environment())
    assert ended.stderr.count(" reused]") == 12
    assert "the context is full, so the oldest" in ended.stderr


def test_messages_tells_a_full_context_from_its_own_ceiling():
    with Server(TINY, "--max-context", 64) as server:
        body = {"messages": HELLO, "ignore_eos": True}
        filled = server.post("/v1/messages", **body, max_tokens=1000)
        assert filled["stop_reason"] == "model_context_window_exceeded"
        assert (
            server.post("/v1/messages", **body, max_tokens=filled["usage"]["output_tokens"])["stop_reason"]
            == "max_tokens"
        )


def test_the_error_advises_only_a_flag_that_would_help():
    for flags, ending in [
        ((), "prompt."),
        (("--max-context", 64), "--max-context."),
        (("--cache-memory", "256KiB"), "--cache-memory."),
    ]:
        with Server(TINY, *flags) as server:
            response = server.http.post(CHAT, json={"messages": [{"role": "user", "content": "x" * 3000}]})
            message = error_of(response, 400)["message"]
            assert message.startswith("This model's maximum context length is")
            assert message.endswith(ending)
