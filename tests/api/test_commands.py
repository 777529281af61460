"""The command line."""

import json
import math
import os
import socket
import subprocess

import pytest

from harness import BINARY, CHAT, COMPLETIONS, HELLO, MODELS, PATIENCE, Server, environment, run

TINY = MODELS / "llama"
TEXT = "The quick brown fox jumps over the lazy dog, and then it rests.\n" * 60


def output_of(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("command", ["serve", "generate", "pull", "list", "rm", "bench", "perplexity"])
def test_help_shows_an_example(command):
    assert f"Example:\n  quire {command} " in output_of(command, "--help")
    assert command in output_of("--help")


def test_version_is_the_servers(tiny):
    assert output_of("--version") == f"quire {tiny.http.get('/version').json()['version']}\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--port 70000", "--port 65535"),
        ("--threads 0", "--threads"),
        ("--threads 2x", "--threads 2x"),
        ("--temperature nan", "--temperature"),
        ("--top-p 2", "--top-p"),
        ("--quantize q5", "--quantize q8_0 q4_0"),
        ("--kv-bits 3", "--kv-bits 16"),
        ("--kv-cache-quantization-bits 3", "--kv-cache-quantization-bits"),
        ("--max-kv-size 64 --keep 64", "--keep --max-kv-size"),
        ("--max-context 4096", "--max-context 2048"),
        ("--max-context 2000 --cache-memory 256KiB", "--max-context --cache-memory"),
        ("--cache-memory lots", "--cache-memory 512MiB"),
        ("--cache-memory 1G --cache-memory-mb 5", "--cache-memory-mb"),
        ("--device tpu", "--device auto cpu cuda vulkan"),
        ("--device cuda:63", "device"),
        ("--device cuda:-1", "--device cuda:N"),
        ("--device cuda:0,0", "--device twice"),
        ("--device cuda:0,", "--device cuda:N"),
        ("--device vulkan:0,1", "--device several cuda"),
        ("--gpu-memory lots", "--gpu-memory 512MiB"),
        ("--weight-memory=-1", "--weight-memory 512MiB"),
        ("--host-cache-memory 1000T", "--host-cache-memory free"),
        ("--numerics fast", "--numerics portable native"),
        ("--device vulkan --numerics portable", "--numerics Vulkan cuda cpu"),
        ("--device vulkan:x", "--device vulkan:N"),
        ("--device vulkan:63", "--device"),
        ("--speculate eagle", "--speculate auto lookup mtp off"),
        ("--cache-dir /dev/null", "--cache-dir folder"),
        ("--cache-dir-size 100", "--cache-dir-size least"),
        ("--cache-store memcached://:sk-hidden@cache", "--cache-store redis://"),
        ("--peer worker", "--peer HOST:PORT"),
        ("--peer worker:1", "--peer QUIRE_PEER_KEY"),
        ("--allowed-origins example.com", "--allowed-origins https://"),
        ("--chat-template missing.jinja", "--chat-template missing.jinja"),
        ("--chat-template-kwargs [1]", "--chat-template-kwargs object"),
        ("--api-key-file missing.txt", "missing.txt"),
        ("--api-key \u00e9sk-hidden", "--api-key"),
        ("--api-kee=sk-hidden", "--api-kee --help"),
        ("--api-key one sk-hidden", "--help"),
    ],
)
def test_a_bad_flag_stops_start_up_by_name(flags, words):
    result = run("serve", TINY, "--port", "0", *flags.split())
    assert result.returncode in (1, 2)
    assert "sk-hidden" not in result.stderr
    for word in words.split():
        assert word in result.stderr


def test_a_missing_command_or_model_is_named(tmp_path):
    for arguments, word in [
        (["serv"], "serv"),
        (["serve"], "MODEL"),
        ([], "serve"),
        (["pull", tmp_path / "no"], "/no"),
    ]:
        result = run(*arguments)
        assert result.returncode in (1, 2)
        assert word in result.stderr


def test_a_busy_port_is_reported_before_the_model_is_looked_for(tiny, tmp_path):
    result = run("serve", tmp_path / "missing", "--port", tiny.port)
    assert result.returncode == 1
    assert f"port {tiny.port}" in result.stderr
    assert "--port" in result.stderr


def test_a_loading_server_holds_its_port_refuses_connections_and_stops_cleanly(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.mkfifo(tmp_path / "template")
    command = [BINARY, "serve", TINY, "--port", str(port), "--chat-template", tmp_path / "template"]
    # Opening the pipe returns once the server is reading it, and the server then waits for its text.
    with subprocess.Popen(command, env=environment()) as loading, (tmp_path / "template").open("w"):
        try:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            assert "--port" in run("serve", TINY, "--port", port).stderr
        finally:
            loading.terminate()
        assert loading.wait(PATIENCE) == 0


def test_other_servers_spellings_work():
    def start(flags):
        with Server(TINY, *flags.split()) as server:
            context = server.http.get("/v1/models").json()["data"][0]["max_model_len"]
            return (server.stats(), context, server.sample(prompt=TEXT[:200])), server.log()

    ours, log = start("--kv-bits 8 --max-context 500 --cache-memory 4MiB --device cpu --speculate off")
    assert all(words in log for words in ("model", "4.0 MiB", "500 tokens", "8-bit KV"))
    theirs, log = start(
        "--kv-cache-quantization --max-model-len 500 --cache-memory-mb 4 --continuous-batching --use-paged-cache "
        "--no-memory-aware-cache"
    )
    assert theirs == ours
    assert log.count("is always on") == 3
    assert "4-bit KV" in start("--kv-cache-quantization-bits 4 --kv-cache-quantization")[1]


@pytest.mark.parametrize("raw", [False, True])
def test_generate_says_what_the_server_says(tiny, raw):
    flags = ["--prompt", "Hello", "--max-tokens", "20", "--seed", "-5", "--temperature", "0.8", "--top-k", "30"]
    written = subprocess.run([BINARY, "generate", TINY, *flags, *["--raw"] * raw], capture_output=True, check=True)
    body = {"prompt": "Hello", "messages": HELLO, "max_tokens": 20, "seed": -5, "temperature": 0.8, "top_k": 30}
    choice = tiny.post(COMPLETIONS if raw else CHAT, **body)["choices"][0]
    assert written.stdout.decode() == (choice["text"] if raw else choice["message"]["content"]) + "\n"


def test_pull_prints_the_folder():
    assert os.path.samefile(output_of("pull", TINY).strip(), TINY)


def test_bench_reports_three_speeds():
    flags = ["--prompt-tokens", "64", "--reply-tokens", "16", "--streams", "3", "--runs", "1", "--threads", "1"]
    report = json.loads(output_of("bench", TINY, *flags, "--json"))
    works = [report[name] for name in ("prefill", "decode", "batched_decode")]
    assert [work["tokens"] for work in works] == [64, 16, 48]
    assert all(work["tokens_per_second"] > 0 for work in works)
    assert "batched_decode" in output_of("bench", TINY, *flags)


def perplexity(file, *flags):
    return json.loads(output_of("perplexity", TINY, "--file", file, "--json", "--threads", "1", *flags))


def test_perplexity_is_that_of_the_servers_scores(tiny, tmp_path):
    (tmp_path / "clean").write_text(TEXT)
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    tokens = tiny.post("/tokenize", prompt=TEXT)["tokens"]
    assert len(tokens) > 2048
    for window, flags in [(2048, []), (300, ["--context", "300"])]:
        windows = [tokens[at : at + window] for at in range(0, len(tokens), window)]
        choices = tiny.post(COMPLETIONS, prompt=windows, echo=True, logprobs=0, max_tokens=0)["choices"]
        scores = [score for choice in choices for score in choice["logprobs"]["token_logprobs"][1:]]
        expected = pytest.approx(math.exp(-sum(scores) / len(scores)), rel=1e-5)
        report = perplexity(tmp_path / "clean", *flags)
        assert report == {"perplexity": expected, "tokens": len(scores), "context": window}
        assert report == perplexity(tmp_path / "saved", *flags)


def test_perplexity_runs_one_stream_past_the_context(tmp_path):
    file = tmp_path / "text"
    file.write_text(TEXT * 2)
    assert "--max-kv-size" in run("perplexity", TINY, "--file", file, "--one-stream").stderr
    report = perplexity(file, "--one-stream", "--max-kv-size", "64", "--max-tokens", "3001", "--stretches")
    assert (report["tokens"], report["context"], len(report["stretches"])) == (3000, 3001, 3)
    assert math.prod(report["stretches"]) ** (1 / 3) == pytest.approx(report["perplexity"], rel=1e-5)


@pytest.mark.parametrize("content", [b"", b"a", b"caf\xe9 au lait", "text".encode("utf-16")])
def test_perplexity_names_a_file_it_cannot_score(tmp_path, content):
    (tmp_path / "book.txt").write_bytes(content)
    result = run("perplexity", TINY, "--file", tmp_path / "book.txt")
    assert result.returncode == 1
    assert "book.txt" in result.stderr
