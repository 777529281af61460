"""What the disk tier and a handover gain and cost."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

from bench import workloads
from bench.contest import Contest, Pair, ready
from bench.host_memory import drop_from_page_cache
from bench.peer import SMALL_MODEL
from bench.server import HOST, Server
from bench.workloads import Prompts

LENGTH = 4096


def cold_and_restored_seconds(contest: Contest) -> Pair:
    """To the first token, before and after a restart. The files are first dropped from the system's cache."""

    def once() -> Pair:
        with tempfile.TemporaryDirectory() as folder:
            command = contest.quire(SMALL_MODEL, "q8_0", "--cache-dir", folder)
            with ready(command) as (server, prompts):
                prompt = prompts.new(LENGTH)
                cold = workloads.cold(server, prompt, 1)
                server.stop()
            for file in Path(folder, "pages").iterdir():
                drop_from_page_cache(file)
            with ready(command) as (server, _):
                restored = server.complete(prompt, 1)
        if (restored.cached_tokens, restored.text) != (LENGTH - 1, cold.text):
            raise RuntimeError(f"the restart gave {restored.cached_tokens} cached tokens, or another reply")
        return cold.first_token_seconds, restored.first_token_seconds

    colds, restores = zip(*(once() for _ in range(contest.rounds)), strict=True)
    return min(colds), min(restores)


def rates_with_and_without_writing(contest: Contest, streams: int) -> Pair:
    def rate(server: Server, prompts: Prompts) -> float:
        """The time counts until all has been written."""
        start = time.perf_counter()
        workloads.streams_rate(server, prompts, streams=streams)
        while server.cache_stats()["pending_writes"]:
            time.sleep(0.001)
        return streams * workloads.REPLY / (time.perf_counter() - start)

    with (
        tempfile.TemporaryDirectory() as folder,
        ready(contest.quire(SMALL_MODEL, "q8_0", "--cache-dir", folder)) as writing,
        ready(contest.quire(SMALL_MODEL, "q8_0")) as plain,
    ):
        return contest.close_call(partial(rate, *writing), partial(rate, *plain))


def handover_and_prefill_seconds(contest: Contest) -> Pair:
    """The handover's time is all of the decoder's wait for its first token."""

    def once(prefiller: Server, decoder: Server, prompt: list[int]) -> Pair:
        body = {"prompt": prompt, "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        start = time.perf_counter()
        with prefiller.request("/v1/completions", body) as response:
            parameters = json.load(response)["kv_transfer_params"]
        prefill = time.perf_counter() - start
        reply = decoder.complete(prompt, 1, kv_transfer_params=parameters)
        if reply.cached_tokens != LENGTH - 1:
            raise RuntimeError(f"only {reply.cached_tokens} tokens were handed over")
        return reply.first_token_seconds, prefill

    command = ["env", "QUIRE_PEER_KEY=bench", *contest.quire(SMALL_MODEL, "q8_0")]
    with (
        ready(command) as (prefiller, prompts),
        ready([*command, "--peer", f"{HOST}:{prefiller.port}"]) as (decoder, _),
    ):
        pairs = [once(prefiller, decoder, prompts.new(LENGTH)) for _ in range(contest.rounds)]
    return min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
