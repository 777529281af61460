"""The LoRA adapters of tests/fixtures/adapters."""

import json

import numpy as np

from harness import COMPLETIONS, ROOT

ADAPTERS = ROOT / "tests/fixtures/adapters"
BOTH = ("--lora", f"all={ADAPTERS / 'llama'}", "--lora", f"small={ADAPTERS / 'llama-small'}")


def error_against_merged(server, adapter, model):
    reference = json.loads((ADAPTERS / adapter / "reference.json").read_text())
    reply = server.post(COMPLETIONS, model=model, prompt=reference["tokens"], echo=True, logprobs=0, max_tokens=0)
    return np.abs(np.subtract(reply["choices"][0]["logprobs"]["token_logprobs"][1:], reference["logprobs"])).max()
