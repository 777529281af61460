"""`quire generate --input`."""

import json

import pytest

from harness import CHAT, COMPLETIONS, MODELS, run

SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
}


def request(number):
    common = {"max_tokens": 2 + number % 7, "seed": number, "return_token_ids": True}
    if number % 2:
        return COMPLETIONS, common | {"prompt": f"Café {number}", "logprobs": 1}
    return CHAT, common | {"messages": [{"role": "user", "content": f"Café {number}"}], "logprobs": True}


def line(number):
    url, body = request(number)
    return json.dumps({"custom_id": f"r{number}", "method": "POST", "url": url, "body": body}, ensure_ascii=False)


def answer(tmp_path, content, *flags):
    (tmp_path / "in.jsonl").write_bytes(content)
    result = run("generate", MODELS / "llama", "--threads", "1", "--input", tmp_path / "in.jsonl", *flags)
    return result, [json.loads(row) for row in result.stdout.split("\n") if row]


def choices(rows):
    return [(row["custom_id"], row["response"]["body"]["choices"]) for row in rows]


def expected(server, count):
    return [(f"r{at}", server.post(request(at)[0], **request(at)[1])["choices"]) for at in range(count)]


def test_rows_come_in_order_and_equal_a_cold_servers_replies(cold, tmp_path):
    result, rows = answer(tmp_path, "".join(line(at) + "\n" for at in range(60)).encode(), "--max-num-seqs", "3")
    assert result.returncode == 0, result.stderr
    assert choices(rows) == expected(cold, 60)


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_equals_a_clean_one(cold, tmp_path, way):
    result, rows = answer(tmp_path, SAVED[way]("".join(line(at) + "\n" for at in range(3))))
    if way == "UTF-16" and result.returncode != 0:
        assert "UTF-16" in result.stderr
    else:
        assert choices(rows) == expected(cold, 3)


def test_a_broken_line_gets_an_error_row_and_the_rest_go_on(cold, tmp_path):
    broken = [
        b"{not json",
        b'{"custom_id": "\xff"}',
        b"[1]",
        b'{"custom_id": "route", "url": "/metrics", "body": {}}',
        b'{"custom_id": "field", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": -2}}',
    ]
    result, rows = answer(tmp_path, b"\n".join([line(0).encode(), *broken, line(1).encode()]))
    assert choices([rows[0], rows[-1]]) == expected(cold, 2)
    assert [row["error"]["line"] for row in rows[1:-1]] == [2, 3, 4, 5, 6]
    assert "url" in rows[4]["error"]["message"]
    assert (rows[5]["custom_id"], rows[5]["response"]["status_code"]) == ("field", 400)
    assert "max_tokens" in rows[5]["error"]["message"]
    assert result.returncode == 1
    assert "5" in result.stderr.splitlines()[-1]


def test_the_output_goes_to_a_file_but_never_over_the_input(tmp_path):
    content = line(0).encode()
    result, rows = answer(tmp_path, content, "--output", tmp_path / "out.jsonl")
    assert (result.returncode, rows) == (0, [])
    assert json.loads((tmp_path / "out.jsonl").read_text())["custom_id"] == "r0"
    result, _ = answer(tmp_path, content, "--output", tmp_path / "in.jsonl")
    assert result.returncode != 0
    assert (tmp_path / "in.jsonl").read_bytes() == content
