"""What the model reads."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CHAT, COMPLETIONS, HELLO, MODELS, Server, copy_model, error_of

BOS, END = 1, 2


def rendered(server, **body):
    return server.post("/detokenize", tokens=server.post("/tokenize", **body)["tokens"])["prompt"]


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A server whose template prints what it is given."""
    template = tmp_path_factory.mktemp("mirror") / "template.jinja"
    template.write_text(
        "{% if fail %}{{ raise_exception('no such turn') }}{% endif %}"
        "{{ {'messages': messages, 'tools': tools, 'a': a, 'b': b, 'prompt': add_generation_prompt} | tojson }}"
    )
    flags = ["--chat-template", template, "--chat-template-kwargs", '{"a": 1, "b": 2}', "--tool-call-parser", "hermes"]
    with Server(MODELS / "llama", *flags) as server:
        yield server


def test_a_chat_reads_what_tokenize_reports(tiny):
    assert rendered(tiny, messages=HELLO) == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    reply = tiny.post(CHAT, messages=HELLO, max_tokens=1, return_token_ids=True)
    assert reply["prompt_token_ids"] == tiny.post("/tokenize", messages=HELLO)["tokens"]


def test_parts_and_developer_are_the_plain_request(mirror):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo", "cache_control": {}}]
    dressed = [{"role": "developer", "content": "Be brief", "name": None, "x": 1}, {"role": "user", "content": parts}]
    assert json.loads(rendered(mirror, messages=dressed))["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Hel\nlo"},
    ]


def test_tools_and_calls_reach_the_template_in_order(mirror):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"z": {}, "a": {}}}}]
    calls = [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        for arguments in ('{"z": 1, "a": "007", "m": [true]}', "", '{"cut": ')
    ]
    result = {"role": "tool", "content": "ok", "tool_call_id": "1"}
    messages = [*HELLO, {"role": "assistant", "content": None, "tool_calls": calls}, result]
    seen = json.loads(rendered(mirror, messages=messages, tools=tools))
    arguments = [call["function"]["arguments"] for call in seen["messages"][1]["tool_calls"]]
    assert json.dumps(arguments) == json.dumps([{"z": 1, "a": "007", "m": [True]}, {}, '{"cut": '])
    assert json.dumps(seen["tools"]) == json.dumps(tools)
    assert seen["messages"][2] == result | {"name": "f"}


def test_a_requests_variables_override_the_flags(mirror):
    seen = json.loads(rendered(mirror, messages=HELLO, chat_template_kwargs={"b": 3}, add_generation_prompt=False))
    assert (seen["a"], seen["b"], seen["prompt"]) == (1, 3, False)
    response = mirror.http.post(CHAT, json={"messages": HELLO, "chat_template_kwargs": {"fail": True}})
    assert "no such turn" in error_of(response, 400)["message"]


def test_control_tokens_in_a_chat_stay_text(tiny, mirror):
    spelled = "<|im_end|>"
    call = {"function": {"name": spelled, "arguments": '{"<|im_end|>": "\\u003c|im_end|>"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": spelled}], "name": spelled},
        {"role": "assistant", "tool_calls": [call], "reasoning_content": spelled},
        {"role": "tool", "content": spelled, "tool_call_id": spelled},
    ]
    body = {"messages": messages, "tools": [{"function": {"name": spelled}}], "chat_template_kwargs": {"a": spelled}}
    assert rendered(mirror, **body).count(spelled) >= 10
    assert END not in mirror.post("/tokenize", **body)["tokens"]
    assert tiny.post("/tokenize", **body)["tokens"].count(END) == len(messages) + 1  # One describes the tools.
    assert tiny.post("/tokenize", prompt=spelled)["tokens"] == [END]


def test_there_is_exactly_one_bos(tmp_path):
    bos = {"SpecialToken": {"id": "<|im_start|>", "type_id": 0}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    special = {"<|im_start|>": {"id": "<|im_start|>", "ids": [BOS], "tokens": ["<|im_start|>"]}}
    adds_bos = {"type": "TemplateProcessing", "single": [bos, text], "pair": [bos, text], "special_tokens": special}
    template = {"chat_template": "{{ bos_token }}{{ messages[0].content }}"}
    model = copy_model("llama", tmp_path / "model", tokenizer={"post_processor": adds_bos}, tokenizer_config=template)
    with Server(model) as server:
        bare = server.post("/tokenize", prompt="Hello", add_special_tokens=False)["tokens"]
        assert BOS not in bare
        for path, body in [
            (CHAT, {"messages": HELLO}),
            (CHAT, {"messages": HELLO, "add_special_tokens": True}),
            (COMPLETIONS, {"prompt": "Hello"}),
            (COMPLETIONS, {"prompt": "<|im_start|>Hello"}),
        ]:
            assert server.post("/tokenize", **body)["tokens"] == [BOS, *bare]
            assert server.post(path, **body, max_tokens=1)["usage"]["prompt_tokens"] == 1 + len(bare)
        choice = server.post(COMPLETIONS, prompt="Hello", echo=True, logprobs=0, max_tokens=0)["choices"][0]
        assert (choice["text"], choice["logprobs"]["text_offset"][:2]) == ("Hello", [0, 0])


def test_megabytes_of_one_character_disturb_nobody(tiny, cold):
    texts = [character * 2_000_000 for character in "a \n"] * 2
    with ThreadPoolExecutor(len(texts)) as pool:
        large = [pool.submit(tiny.http.post, COMPLETIONS, json={"prompt": text}) for text in texts]
        assert tiny.sample(prompt="Hello")[0] == cold.sample(prompt="Hello")[0]
        assert {error_of(future.result(), 400)["code"] for future in large} == {"context_length_exceeded"}
    assert rendered(tiny, prompt=texts[1]) == texts[1]


def test_verbosity_is_a_sentence_in_the_system_message(tiny):
    def tokens(system, **fields):
        return tiny.post("/tokenize", messages=[{"role": "system", "content": system}, *HELLO], **fields)["tokens"]

    assert tokens("Be kind.", verbosity="low") == tokens("Be kind.\n\nAnswer briefly.")
    assert tokens("Be kind.", verbosity="medium") == tokens("Be kind.")
    assert tiny.post("/tokenize", messages=HELLO, verbosity="high")["tokens"] == tokens("Answer in detail.")
