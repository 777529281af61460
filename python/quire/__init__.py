"""Runs language models in this process, with Quire's cache and batching.

from quire import LLM

llm = LLM("HuggingFaceTB/SmolLM2-360M-Instruct")
print(llm.chat("Why is the sky blue?").text)
"""

from quire._llm import LLM, Messages
from quire._native import QuireError, version
from quire._replies import CacheMiss, Delta, Reply, Stream, ToolCall, Usage

__all__ = ["LLM", "CacheMiss", "Delta", "Messages", "QuireError", "Reply", "Stream", "ToolCall", "Usage"]
__version__ = version()
