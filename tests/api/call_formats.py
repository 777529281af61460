"""Replies as each family's models write them, independently of Quire's table and of what it derives."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def text_or_json(value):
    return value if isinstance(value, str) else dumps(value)


def python_scalars(value):
    return dumps(value) if isinstance(value, list | dict) else str(value)


def each(write, between="", before="", after=""):
    """Makes a writer of calls out of `write(index, name, arguments)`."""
    return lambda calls: before + between.join(write(index, *call) for index, call in enumerate(calls)) + after


def members(arguments, pattern, spell=text_or_json, between=""):
    return between.join(pattern.format(key=key, value=spell(value)) for key, value in arguments.items())


def envelope(_, name, arguments):
    return dumps({"name": name, "arguments": arguments})


def xml(tag, padding, spell):
    pattern = f"<parameter={{key}}>{padding}{{value}}{padding}</parameter>\n"
    return each(
        lambda _, name, given: f"<{tag}>\n<function={name}>\n{members(given, pattern, spell)}</function>\n</{tag}>",
        "\n",
    )


def glm(end):
    pattern = f"<arg_key>{{key}}</arg_key>{end}<arg_value>{{value}}</arg_value>{end}"
    return each(lambda _, name, given: f"<tool_call>{name}{end}{members(given, pattern)}</tool_call>", end)


def typed_members(arguments, pattern, words):
    """`words` are for a string, and for any other value."""
    return "".join(
        pattern.format(key=key, word=words[not isinstance(value, str)], value=text_or_json(value))
        for key, value in arguments.items()
    )


def dsml(block):
    def write(_, name, given):
        pattern = '<｜DSML｜parameter name="{key}" string="{word}">{value}</｜DSML｜parameter>\n'
        return f'<｜DSML｜invoke name="{name}">\n{typed_members(given, pattern, ("true", "false"))}</｜DSML｜invoke>\n'

    return each(write, "", f"<｜DSML｜{block}>\n", f"</｜DSML｜{block}>")


def deepseek(pattern, between):
    def write(_, name, given):
        return f"<｜tool▁call▁begin｜>{pattern.format(name, dumps(given))}<｜tool▁call▁end｜>"

    return each(write, between, "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")


def python(spell, before="", after=""):
    return each(
        lambda _, name, given: f"{name}({members(given, '{key}={value}', spell, ', ')})",
        ", ",
        f"{before}[",
        f"]{after}",
    )


def double_quoted(value):
    return repr(value).replace('"', '\\"').replace("'", '"')


def gemma_value(value):
    if isinstance(value, str):
        return f'<|"|>{value}<|"|>'
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return "None" if value is None else json.dumps(value)


def gemma_call(name, arguments):
    return f"<|tool_call>call:{name}{gemma_value(arguments)}<tool_call|>"


def kimi_call(index, name, given):
    return f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{dumps(given)}<|tool_call_end|>"


def command_r(calls):
    actions = dumps([{"tool_name": name, "parameters": given} for name, given in calls], indent=4)
    return f"Action:\n```json\n{actions}```"


def command_a_call(index, name, given):
    return "    " + dumps({"tool_call_id": str(index), "tool_name": name, "parameters": given})


def typed_tags_call(_, name, given):
    pattern = '<｜ML｜with key="{key}" as="{word}">{value}</｜ML｜with>\n'
    return f'<｜ML｜job to="{name}">\n{typed_members(given, pattern, ("text", "json"))}</｜ML｜job>\n'


@dataclass(frozen=True)
class Model:
    """`thoughts`, `text` and `answer` are patterns. The first two are None if it writes none beside calls."""

    calls: Callable
    text: str | None = "{}"
    thoughts: str | None = None
    answer: str = "{}"
    is_parallel: bool = True
    is_rewritten: bool = False  # History differs from the prompt and the reply, so the cache can serve only its start.
    answer_thoughts: str | None = None  # Where they differ from those before calls.


THINKS = "<think>\n{}\n</think>\n\n"
GOES_ON_THINKING = "{}\n</think>\n\n"
HERMES = Model(each(lambda *call: f"<tool_call>\n{envelope(*call)}\n</tool_call>", "\n"), "{}\n")
QWEN_XML = Model(xml("tool_call", "\n", python_scalars), "{}\n\n")
GLM = Model(glm(""), thoughts="{}</think>")
LLAMA = Model(each(lambda _, name, given: dumps({"name": name, "parameters": given})), None, is_parallel=False)
LFM = Model(python(double_quoted, "<|tool_call_start|>", "<|tool_call_end|>"))

MODELS = {
    # The project's own templates.
    "sections": Model(
        each(
            lambda _, name, given: f"<|job|>{name}\n~~~\n{dumps(given)}\n~~~<|job_end|>",
            "\n",
            "<|jobs|>",
            "<|jobs_end|>",
        )
    ),
    "typed_tags": Model(each(typed_tags_call, "", "<｜ML｜jobs>\n", "</｜ML｜jobs>"), "{}\n\n", "{}</muse>"),
    "named_by_id": Model(
        each(lambda index, name, given: f"<|job|>functions.{name}:{index}<|with|>{dumps(given)}<|job_end|>")
    ),
    "answer_tags": Model(
        each(
            lambda index, name, given: dumps({"number": index, "tool": name, "input": given}),
            ",\n",
            "<|jobs|>[",
            "]<|jobs_end|>",
        ),
        None,
        "<|plan|>{}<|plan_end|>",
        "<|say|>{}<|say_end|>",
    ),
    "key_tags": Model(
        each(lambda _, name, given: f"@@run {name}\n" + members(given, "<{key}>{value}</{key}>\n") + "@@end", "\n"),
        "{}\n",
        "⟦hm⟧{}⟦/hm⟧\n",
    ),
    "python_calls": Model(python(repr), None),
    "system_tools": Model(each(envelope, ", ", "<|tool_call|>[", "]<|/tool_call|>")),
    # The published ones.
    "Apertus-8B-Instruct": Model(
        each(lambda _, name, given: dumps({name: given}), ", ", "<|tools_prefix|>[", "]<|tools_suffix|>"),
        thoughts="<|inner_prefix|>{}<|inner_suffix|>",
    ),
    "ByteDance-Seed-OSS": Model(xml("seed:tool_call", "", str), "{}\n\n", "<seed:think>{}</seed:think>\n"),
    "CohereForAI-c4ai-command-r-plus-tool_use": Model(command_r, "{}\n", is_rewritten=True),
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": Model(
        each(command_a_call, ",\n", "<|START_ACTION|>[\n", "\n]<|END_ACTION|>"),
        None,
        "<|START_THINKING|>{}<|END_THINKING|>",
        "<|START_RESPONSE|>{}<|END_RESPONSE|>",
    ),
    "DeepSeek-R1-Distill-Qwen-32B": Model(
        deepseek("function<｜tool▁sep｜>{}\n```json\n{}\n```", "\n"),
        thoughts=GOES_ON_THINKING,
        is_rewritten=True,
        answer_thoughts="",
    ),
    "GLM-4.6": Model(glm("\n"), "{}\n", "\n<think>{}</think>\n"),
    "GLM-4.7-Flash": GLM,
    "GLM-5.2": GLM,
    "Kimi-K2-Thinking": Model(
        each(kimi_call, "", "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"), thoughts="<think>{}</think>"
    ),
    "LFM2": LFM,
    "LFM2.5-Instruct": replace(LFM, thoughts=THINKS),
    "Llama-3.1": LLAMA,
    "Llama-3.2": LLAMA,
    "Mistral-Nemo-Instruct-2407": Model(each(envelope, ", ", "[TOOL_CALLS][", "]"), None, is_rewritten=True),
    "Mistral-Small-3.2-24B-Instruct-2506": Model(
        each(lambda index, name, given: f"[TOOL_CALLS]{name}[CALL_ID]a1B2c3D4{index}[ARGS]{dumps(given)}"), None
    ),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": replace(QWEN_XML, text="{}\n", thoughts="{}\n</think>\n"),
    "Qwen2.5": HERMES,
    "Qwen3": replace(HERMES, thoughts=THINKS),
    "Qwen3-Coder": QWEN_XML,
    "Qwen3.5-2B": replace(QWEN_XML, thoughts=GOES_ON_THINKING),
    "Qwen3.5-4B": replace(QWEN_XML, thoughts=GOES_ON_THINKING),
    "Qwen3.6": Model(xml("tool_call", "\n", text_or_json), "{}\n\n", GOES_ON_THINKING),
    "SmolLM3-3B": replace(HERMES, thoughts="<think>\n{}\n</think>\n"),
    "deepseek-ai-DeepSeek-V3.1": Model(
        deepseek("{}<｜tool▁sep｜>{}", ""), thoughts="{}</think>", is_rewritten=True, answer_thoughts=""
    ),
    "deepseek-ai-DeepSeek-V3.2": Model(dsml("function_calls"), "{}\n\n", "{}</think>"),
    "deepseek-ai-DeepSeek-V4": Model(dsml("tool_calls"), "{}\n\n", "{}</think>"),
    "gemma-3": HERMES,
    "google-gemma-4-31B-it": Model(
        each(lambda _, *call: gemma_call(*call)), thoughts="<|channel>thought\n{}\n<channel|>"
    ),
    "gpt-oss": Model(
        each(lambda _, name, given: f" to=functions.{name}<|channel|>commentary json<|message|>{dumps(given)}"),
        None,
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        "<|channel|>final<|message|>{}",
        is_parallel=False,
    ),
    "ibm-granite-granite-3.3-2B-Instruct": Model(
        each(envelope, ", ", "<|tool_call|>[", "]"),
        "<response>{}</response>",
        "<think>{}</think>",
        "<response>{}</response>",
    ),
    "microsoft-Phi-3.5-mini-instruct": HERMES,
    "mistralai-Ministral-3-14B-Reasoning-2512": Model(
        each(lambda _, name, given: f"[TOOL_CALLS]{name}[ARGS]{dumps(given)}"), thoughts="[THINK]{}[/THINK]"
    ),
    "qwen2_5_vl": HERMES,
    "qwen3_vl": HERMES,
}
