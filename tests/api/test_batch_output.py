"""`quire generate --output`: no row is lost, and none is computed twice."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from cluster import mounted
from harness import BINARY, COMPLETIONS, ENDLESS, MODELS, PATIENCE, ROOT, environment, run, wait_for

FIXTURE = ROOT / "tests/fixtures/batch_v1"


def line(name, **body):
    body = {"prompt": f"Row {name}", "max_tokens": 2, "seed": 1} | body
    return json.dumps({"custom_id": str(name), "url": COMPLETIONS, "body": body}) + "\n"


def rows_in(text):
    return [json.loads(row) for row in text.splitlines()]


def names(rows):
    return [row["custom_id"] for row in rows]


@pytest.fixture
def requests(tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(map(line, range(4))))
    return tmp_path / "in.jsonl"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "out.jsonl"


def generate(requests, results, *flags, model=MODELS / "llama"):
    return run("generate", model, "--threads", "1", "--input", requests, "--output", results, *flags)


@contextmanager
def running(model, requests, *flags):
    log = requests.with_name("log")
    command = [BINARY, "generate", model, "--threads", "1", "--max-num-seqs", "4", "--input", requests, *flags]
    with log.open("w") as errors, requests.with_name("stdout").open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment())
    try:
        wait_for(lambda: "300 of 301 requests are done" in log.read_text())
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_file_with_content_is_untouched_unless_asked(requests, results):
    results.touch()
    assert generate(requests, results).returncode == 0
    before = requests.read_bytes(), results.read_bytes()
    for refused in (generate(requests, results), generate(results, requests), generate(results, requests, "--resume")):
        assert refused.returncode == 1
        assert "--output" in refused.stderr
    assert generate(requests, results, "--overwrite", model="/absent").returncode == 1
    assert (requests.read_bytes(), results.read_bytes()) == before

    requests.write_text(line("other"))
    assert "results of another" in generate(requests, results, "--resume").stderr
    assert results.read_bytes() == before[1]
    assert generate(requests, results, "--overwrite").returncode == 0
    assert names(rows_in(results.read_text())) == ["other"]


def test_a_failed_row_fails_the_run(requests, results):
    requests.write_text(line(0) + line(1, temperature=-1) + line(2, n=128, prompt=["a"] * 9))
    result = generate(requests, results)
    assert result.returncode == 1
    assert [bool(row["error"]) for row in rows_in(results.read_text())] == [False, True, True]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_rows_behind_a_long_one_are_saved_and_counted_and_a_run_goes_on_from_them(roomy, requests, results, sent):
    short = "".join(map(line, range(300)))
    requests.write_text(line("long", **ENDLESS) + short)
    with running(roomy, requests, "--output", results) as process:
        assert "another run" in generate(requests, results, "--resume").stderr
        process.send_signal(sent)
        assert process.wait(PATIENCE) != 0
    saved = sorted(rows_in(results.read_text()), key=lambda row: int(row["custom_id"]))
    assert len(saved) == 300

    requests.write_text(line("long") + short)
    assert generate(requests, results, "--resume", model=roomy).returncode == 0
    first, *rest = rows_in(results.read_text())
    assert (first["custom_id"], rest) == ("long", saved)


def test_ctrl_c_writes_the_rows_that_waited_for_standard_output(roomy, requests):
    requests.write_text(line("long", **ENDLESS) + "".join(map(line, range(300))))
    with running(roomy, requests) as process:
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 1
    assert names(rows_in(requests.with_name("stdout").read_text())) == list(map(str, range(300)))


def test_a_resume_answers_what_failed_changed_or_was_cut_and_keeps_the_rest(requests, results, tmp_path):
    requests.write_text(line(0) + line(0) + line(1, top_p=9) + line(2) + line("gone") + line(3))
    results.symlink_to(tmp_path / "target")
    generate(requests, results)
    before = rows_in(results.read_text())
    results.write_bytes(results.read_text()[:-40].replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    results.chmod(0o600)

    respaced = json.dumps(json.loads(line(0)), separators=(" , ", " : ")) + "\r\n"
    requests.write_text(line("new") + respaced + line(0) + line(1) + line(2, seed=2) + line(3))
    assert generate(requests, results, "--resume").returncode == 0
    after = rows_in(results.read_text())
    assert names(after) == ["new", "0", "0", "1", "2", "3"]
    assert [row in before for row in after] == [False, True, True, False, False, False]
    assert len({row["id"] for row in after}) == 6
    assert (results.is_symlink(), results.stat().st_mode & 0o777) == (True, 0o600)
    assert {file.name for file in tmp_path.iterdir()} == {"in.jsonl", "out.jsonl", "out.jsonl.old", "target"}
    assert rows_in((tmp_path / "out.jsonl.old").read_text()) == before[3:5]


def test_a_file_that_is_a_mount_point_is_put_in_order_too(requests, results):
    requests.write_text(line("long", max_tokens=500, ignore_eos=True) + line("short"))
    results.touch()
    command = [*mounted('mount --bind "$0"', results), "generate", MODELS / "llama"]
    subprocess.run([*command, "--input", requests, "--output", results], env=environment(), check=True)
    assert names(rows_in(results.read_text())) == ["long", "short"]


def test_results_of_version_1_are_resumed(results):
    shutil.copy(FIXTURE / "results.jsonl", results)
    assert generate(FIXTURE / "requests.jsonl", results, "--resume").returncode == 0
    assert results.read_bytes() == (FIXTURE / "results.jsonl").read_bytes() != b""


def test_rows_that_find_the_queue_full_wait_their_turn(requests):
    requests.write_text("".join(line(at, n=128, prompt=["a"] * 8, max_tokens=1) for at in range(5)))
    result = generate(requests, "/dev/stdout")
    assert result.returncode == 0, result.stderr
    assert names(rows_in(result.stdout)) == list(map(str, range(5)))
