"""What replies hold, for each field of a request."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server, copy_model, token_ids

END = 2
ROUTES = [(CHAT, {"messages": HELLO}), (COMPLETIONS, {"prompt": "Hello"})]
on_both_routes = pytest.mark.parametrize(("path", "prompt"), ROUTES, ids=["chat", "completions"])


def text_of(choice):
    return choice["text"] if "text" in choice else choice.get("message", choice.get("delta")).get("content", "")


def streamed_text(chunks, index=0):
    return "".join(text_of(choice) for chunk in chunks for choice in chunk["choices"] if choice["index"] == index)


def tokens_of(server, text):
    return server.post("/tokenize", prompt=text)["tokens"]


def only(*tokens):
    return {str(token): 100 for token in tokens}


@pytest.fixture(scope="module")
def words(tiny):
    """Settings under which the tiny model writes tokens of several ASCII letters."""
    spellings = {token: tiny.post("/detokenize", tokens=[token])["prompt"] for token in range(3, 320)}
    tokens = [token for token, text in spellings.items() if len(text) > 1 and text.isascii()]
    assert len(tokens) > 10
    return {"logit_bias": only(*tokens), "seed": 3, "temperature": 2, "max_tokens": 12}


@on_both_routes
def test_null_and_unknown_fields_change_nothing(tiny, path, prompt):
    optional = """
        model temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty logit_bias n stop
        stream stream_options max_completion_tokens min_tokens priority cache_salt chat_template_kwargs tools user
        tool_choice response_format echo suffix best_of stop_token_ids skip_special_tokens add_special_tokens audio
        add_generation_prompt include_stop_str_in_output return_tokens_as_token_ids kv_transfer_params
    """
    defaults = {"tool_choice": "auto", "tools": [], "response_format": {"type": "text"}, "best_of": 1, "suffix": ""}
    defaults |= {"length_penalty": 1.0, "store": False, "n": 1.0, "stop": [], "parallel_tool_calls": True}
    plain, _ = tiny.sample(path, **prompt)
    for extra in (dict.fromkeys(optional.split()), {"no_stop_trim": False, "x": {"y": [1]}}, defaults):
        assert tiny.sample(path, **prompt, **extra)[0] == plain


@on_both_routes
def test_max_tokens_is_only_a_ceiling(path, prompt):
    with Server(MODELS / "llama", "--max-context", "100") as server:
        for limit in (32000, 10**12):
            reply = server.post(path, **prompt, max_tokens=limit, ignore_eos=True)
            assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (100, "length")
        usage = server.post(path, **prompt, ignore_eos=True)["usage"]
        assert usage["completion_tokens"] == (100 - usage["prompt_tokens"] if path == CHAT else 16)
        usage = server.post(path, **prompt, ignore_eos=True, max_tokens=9, max_completion_tokens=3)["usage"]
        assert usage["completion_tokens"] == 3


def test_any_model_name_is_served_with_one_warning():
    with Server(MODELS / "llama", "--served-model-name", "real") as server:
        for name in ("real", "gpt-4o", "other"):
            assert server.post(CHAT, model=name, messages=HELLO, max_tokens=1)["model"] == "real"
        assert server.log().count("answers to every name") == 1


@on_both_routes
def test_every_stop_string_cuts_at_its_first_match(tiny, words, path, prompt):
    text = text_of(tiny.post(path, **prompt, **words)["choices"][0])
    stops = [text[at : at + size] for at in range(0, len(text), 2) for size in (1, 7)]
    for stop in [*stops, text[-3:] + "\x01"]:
        expected = (text.split(stop)[0], "stop" if stop in text else "length")
        choice = tiny.post(path, **prompt, **words, stop=stop)["choices"][0]
        chunks = tiny.stream(path, **prompt, **words, stop=["\x02", stop])
        assert (text_of(choice), choice["finish_reason"]) == expected
        assert (streamed_text(chunks), chunks[-1]["choices"][0]["finish_reason"]) == expected
    kept = tiny.post(path, **prompt, **words, stop=text[5:12], include_stop_str_in_output=True)
    assert text_of(kept["choices"][0]) == text[:12]


def test_tokens_after_a_stop_string_are_not_reported(tiny):
    (letter,) = tokens_of(tiny, "Q")
    reply = tiny.post(COMPLETIONS, prompt="x", logit_bias=only(letter), stop="QQQ", max_tokens=2000, logprobs=0)
    assert reply["usage"]["completion_tokens"] == len(reply["choices"][0]["logprobs"]["tokens"]) == 3
    assert tiny.stats()["used_bytes"] == 0


def test_half_a_character_becomes_a_replacement(tiny):
    lead = tokens_of(tiny, "\u4e2d")[0]
    body = {"max_tokens": 1, "logit_bias": only(lead)}
    choice = tiny.post(CHAT, messages=HELLO, logprobs=True, **body)["choices"][0]
    assert choice["message"]["content"] == streamed_text(tiny.stream(CHAT, messages=HELLO, **body)) == "\ufffd"
    assert choice["logprobs"]["content"][0]["bytes"] == [0xE4]
    assert tiny.post(COMPLETIONS, prompt="x", logprobs=0, **body)["choices"][0]["logprobs"]["tokens"] == ["bytes:\\xe4"]


@on_both_routes
def test_usage_is_streamed_only_when_asked_for(tiny, path, prompt):
    body = prompt | {"max_tokens": 4, "ignore_eos": True}
    assert all(chunk["choices"] and "usage" not in chunk for chunk in tiny.stream(path, **body))
    *chunks, last = tiny.stream(path, **body, stream_options={"include_usage": True})
    assert all(chunk["usage"] is None and chunk["id"] == last["id"] for chunk in chunks)
    assert (last["choices"], last["usage"]) == ([], tiny.post(path, **body)["usage"])


@on_both_routes
def test_choices_and_unseeded_requests_differ(tiny, words, path, prompt):
    choices = tiny.post(path, **prompt, **words, n=3)["choices"]
    chunks = tiny.stream(path, **prompt, **words, n=3)
    texts = [text_of(choice) for choice in choices]
    assert [choice["index"] for choice in choices] == [0, 1, 2]
    assert texts == [streamed_text(chunks, index) for index in range(3)]
    for seed in (None, None, -1, -(2**63), 2**64 - 2):
        texts += map(text_of, tiny.post(path, **prompt, **(words | {"seed": seed}), n=3)["choices"])
    assert len(set(texts)) == 18
    assert tiny.sample(path, **prompt, seed=-7)[0] == tiny.sample(path, **prompt, seed=-7)[0]


def test_settings_take_effect_and_stay_with_their_request(tiny, cold):
    settings = [{}, {"repetition_penalty": 2}, {"presence_penalty": -2}, {"frequency_penalty": -2}, {"top_k": 3}]
    settings += [{"logit_bias": {"50": 6}}, {"top_p": 0.3}, {"min_p": 0.5}, {"temperature": 0}]
    bodies = [{"prompt": token_ids(40, 1), "max_tokens": 150, "temperature": 3} | setting for setting in settings]
    with ThreadPoolExecutor(len(bodies)) as pool:
        together = list(pool.map(lambda body: tiny.sample(**body)[0], bodies))
    assert together == [cold.sample(**body)[0] for body in bodies]
    assert len({tuple(choices[0]["token_ids"]) for choices in together}) == len(bodies)


def test_end_and_stop_tokens(tiny):
    def ending(**body):
        reply = tiny.post(COMPLETIONS, prompt="x", max_tokens=6, logprobs=0, **body)
        choice = reply["choices"][0]
        assert len(choice["logprobs"]["tokens"]) == reply["usage"]["completion_tokens"]
        return choice["text"], choice["finish_reason"], reply["usage"]["completion_tokens"]

    (letter,) = tokens_of(tiny, "Q")
    assert ending(logit_bias=only(END)) == ("", "stop", 1)
    assert ending(logit_bias={END: 100, letter: 50}, min_tokens=3) == ("QQQ", "stop", 4)
    assert ending(logit_bias=only(END), ignore_eos=True) == ("", "length", 6)
    assert ending(logit_bias=only(END), ignore_eos=True, skip_special_tokens=False)[0] == "<|im_end|>" * 6
    assert ending(logit_bias=only(letter), stop_token_ids=[letter]) == ("", "stop", 1)


def test_a_list_of_prompts_is_each_prompt_alone(tiny):
    prompts = ["Hello there", token_ids(9, 2)]
    reply = tiny.post(COMPLETIONS, prompt=prompts, n=2, seed=5, max_tokens=6, ignore_eos=True)
    alone = [tiny.post(COMPLETIONS, prompt=prompt, n=2, seed=5, max_tokens=6, ignore_eos=True) for prompt in prompts]
    assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(
        enumerate(choice["text"] for one in alone for choice in one["choices"])
    )
    assert reply["usage"]["prompt_tokens"] == len(tokens_of(tiny, prompts[0])) + 9
    assert reply["usage"]["completion_tokens"] == 24


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The client deprecates completions.
@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("as_ids", [False, True])
def test_echo_scores_the_prompt(tiny, max_tokens, as_ids):
    text = "Caf\u00e9 \u4e2d <|im_end|> the end"
    tokens = tokens_of(tiny, text)
    body = {"prompt": tokens if as_ids else text, "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    body["logit_bias"] = only(*tokens_of(tiny, "Q"))
    choice = tiny.openai.completions.create(model="any", **body).to_dict()["choices"][0]
    scores = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == (text + "Q" * max_tokens, "length")
    assert {len(column) for column in scores.values()} == {len(tokens) + max_tokens}
    assert (scores["token_logprobs"][0], scores["top_logprobs"][0]) == (None, None)
    for token, logprob, top in list(zip(*map(scores.get, ("tokens", "token_logprobs", "top_logprobs")), strict=True))[
        1:
    ]:
        assert top[token] == logprob < 0
    for token, offset in zip(scores["tokens"], scores["text_offset"], strict=True):
        assert (
            choice["text"][offset] in "\u00e9\u4e2d" if "bytes:" in token else choice["text"].startswith(token, offset)
        )

    chunks = tiny.stream(COMPLETIONS, **body)
    assert streamed_text(chunks) == choice["text"]
    for name, column in scores.items():
        assert [item for chunk in chunks for item in chunk["choices"][0]["logprobs"][name]] == column


def test_scoring_a_reply_gives_the_logprobs_it_was_drawn_with(tiny):
    prompt = token_ids(20, 3)
    (drawn,), _ = tiny.sample(prompt=prompt, temperature=1.7, presence_penalty=1, return_tokens_as_token_ids=True)
    (scored,), _ = tiny.sample(prompt=prompt + drawn["token_ids"], echo=True, max_tokens=0)
    logprobs = drawn["logprobs"]["token_logprobs"]
    assert scored["logprobs"]["token_logprobs"][20:] == logprobs
    assert drawn["prompt_token_ids"] == prompt
    assert drawn["logprobs"]["tokens"] == [f"token_id:{token}" for token in drawn["token_ids"]]
    # Too few digits would not tell neighbouring floats apart.
    assert any(struct.pack("f", value) != struct.pack("f", round(value, 5)) for value in logprobs)


def test_every_character_survives_a_stream(tiny):
    text = 'a"\\/\x00\x1f\x7f\r\n\n\x85\u2028\u2029\U0001f600data: [DONE]'
    assert streamed_text(tiny.stream(COMPLETIONS, prompt=text, echo=True, max_tokens=0)) == text


def test_defaults_come_from_the_flags_then_the_model(tiny, tmp_path):
    model = copy_model(
        "llama", tmp_path / "model", generation_config={"do_sample": True, "temperature": 0.3, "top_k": 4}
    )
    body = {"prompt": "Hello", "max_tokens": 40}
    with Server(model, "--temperature", "1.9") as server:
        assert server.sample(**body)[0] == tiny.sample(**body, temperature=1.9, top_k=4)[0] != tiny.sample(**body)[0]
        assert server.sample(**body, temperature=1, top_k=0)[0] == tiny.sample(**body)[0]


def test_status_routes(tiny):
    def metrics():
        lines = [line for line in tiny.http.get("/metrics").text.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    tiny.sample(prompt=token_ids(10, 4))
    before = metrics()
    tiny.sample(prompt=token_ids(10, 4))
    gained = {name.split("{")[0]: value - before.get(name, 0) for name, value in metrics().items()}
    assert gained["vllm:prompt_tokens_total"] == 10
    assert gained["vllm:prefix_cache_hits_total"] == 9
    assert gained["vllm:generation_tokens_total"] == 8
    for name in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
        assert before[f'vllm:{name}{{model_name="org/tiny"}}'] == 0
    counted = 'quire_http_requests_total{model_name="org/tiny",route="/v1/completions",status="200"}'
    assert metrics()[counted] == before[counted] + 1

    stats = tiny.stats()
    assert stats["total_bytes"] == stats["used_bytes"] + stats["cached_bytes"] + stats["free_bytes"]
    assert min(stats["weight_bytes"], stats["bytes_per_token"], stats["cached_bytes"]) > 0
    assert tiny.http.get("/health").json() == {"status": "ok"}
    assert tiny.http.get("/version").json()["version"].count(".") == 2
    info = tiny.http.get("/tokenizer_info").json()
    published = json.loads((MODELS / "llama/tokenizer_config.json").read_text())
    assert all(info[name] == published[name] for name in ("bos_token", "eos_token", "pad_token", "chat_template"))
