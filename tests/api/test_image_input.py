"""Images' files and URLs, and the limits on them."""

import base64
import gzip
import ssl
import struct
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from harness import CHAT, HELLO, MODELS, ROOT, Server, encode_request, environment, error_of, wait_for
from images import Site, image, message, noise, png, png_of_rows, post, reply_to, user

QWEN = MODELS / "qwen3_5_vision"
FILES = ROOT / "tests/fixtures/images"
FIELD = "messages[0].content[0].image_url"
PIXELS = noise(40, 24)
DECODED = "quire_decoded_images_total"


@pytest.fixture(scope="module")
def site():
    with Site({"/a.png": png(PIXELS), "/moved": "/a.png", "/page": b"<html>"}) as site:
        yield site


@pytest.fixture(scope="module")
def server(site):
    with Server(QWEN, "--allowed-media-domains", site.host, "--max-images", 12) as server:
        yield server


def seen(server, source):
    return reply_to(server, user(image(source), "What?"))[0]


def refusal(server, part, field=FIELD):
    error = error_of(post(server, user(part), stream=True), 400)
    assert error["param"] == field
    return error["message"]


def test_every_orientation_is_seen_upright(server):
    across = PIXELS.transpose(1, 0, 2)
    stored = [PIXELS, PIXELS[:, ::-1], PIXELS[::-1, ::-1], PIXELS[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    for orientation, pixels in enumerate(stored, 1):
        exif = b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, orientation, 0, 0)
        assert seen(server, png(pixels, (b"eXIf", exif))) == seen(server, PIXELS)
    assert seen(server, stored[1]) != seen(server, PIXELS)


def test_noise_under_transparent_pixels_is_white(server):
    opaque = noise(40, 24, 1, channels=1) > 127
    layered = np.concatenate([PIXELS, opaque * np.uint8(255)], axis=2)
    assert seen(server, layered) == seen(server, np.where(opaque, PIXELS, np.uint8(255)))


def test_a_file_of_any_kind_is_seen_as_its_rgb_copy(server):
    palette, indices = noise(256, 1)[0], noise(40, 24, channels=1)
    rows = b"".join(b"\0" + row.tobytes() for row in indices)
    assert seen(server, png_of_rows(40, 24, 3, rows, (b"PLTE", palette.tobytes()))) == seen(
        server, palette[indices[..., 0]]
    )
    assert seen(server, indices) == seen(server, indices.repeat(3, axis=2))
    deep = png_of_rows(40, 24, 2, b"".join(b"\0" + row.repeat(2).tobytes() for row in PIXELS), depth=16)
    assert seen(server, deep) == seen(server, PIXELS)
    for pair in [("interlaced.png", "plain.png"), ("lossless.webp", "plain.png"), ("progressive.jpg", "plain.jpg")]:
        assert seen(server, (FILES / pair[0]).read_bytes()) == seen(server, (FILES / pair[1]).read_bytes())
    assert post(server, user(image((FILES / "cmyk.jpg").read_bytes()))).status_code == 200
    assert seen(server, "data:text/plain;base64," + base64.encodebytes(png(PIXELS)).decode()) == seen(server, PIXELS)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        pytest.param(png(PIXELS)[:-40], "cut short", id="cut"),
        pytest.param(png_of_rows(50_000, 50_000, 2, b"\0"), "50000 x 50000 pixels, past the limit", id="huge"),
        pytest.param(png_of_rows(40, 24, 2, bytes(200)), "the image is a PNG file that", id="damaged"),
        pytest.param(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC", id="heic"),
        pytest.param(noise(402, 2), "more than 200 times", id="thin"),
        ("data:image/png;base64,A?", "foreign character"),
        (str(FILES / "plain.png"), "http"),
        ((FILES / "plain.png").as_uri(), "http"),
    ],
)
def test_a_bad_image_is_refused_with_its_field_and_cause(server, source, cause):
    assert cause in refusal(server, image(source))
    assert server.metric("quire_image_used_bytes") == 0


def test_a_malformed_part_is_refused(server):
    assert "is required" in refusal(server, {"type": "image_url"})
    assert "must be a string" in refusal(server, {"type": "image_url", "image_url": {"url": 1}}, FIELD + ".url")
    assert "auto, low or high" in refusal(server, image(PIXELS, detail="fine"), FIELD + ".detail")


def test_a_text_model_says_that_it_sees_no_images(tiny):
    assert "this model reads only text" in refusal(tiny, image(PIXELS))


def test_too_many_images_or_tokens_are_refused_before_any_is_decoded(server):
    before = server.metric(DECODED)
    error = error_of(post(server, [message("user", *[image(noise(8, 8, 9))] * 7)] * 2), 400)
    assert error["param"] == "messages[1].content[5].image_url"
    assert "limit of 12 images" in error["message"]
    error = error_of(post(server, user(*[image(noise(128, 128, 9))] * 8)), 400)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert server.post("/tokenize", messages=user(image(noise(128, 128, 9))))["count"] > 256
    assert server.metric(DECODED) == before


def test_a_photo_of_50_megapixels_and_50_megabytes_is_admitted(server):
    width, height = 8160, 6144
    photo = png_of_rows(width, height, 0, bytes((width + 1) * height), level=0)
    assert post(server, user(image(photo))).status_code == 200


def test_a_url_is_downloaded_only_from_an_allowed_host(server, site):
    assert seen(server, site.url + "/moved") == seen(server, PIXELS)
    assert "status 404" in refusal(server, image(site.url + "/absent"))
    assert "a web page" in refusal(server, image(site.url + "/page"))
    with Site(site.files) as other:
        site.files["/away"] = other.url + "/a.png"
        for url in (other.url + "/a.png", site.url + "/away"):
            assert "--allowed-media-domains" in refusal(server, image(url))
        assert other.asked == []


def test_a_compressed_download_is_inflated_within_the_limit(server, site):
    file = png(PIXELS)
    for path, content in {"gzip/a": gzip.compress(file), "deflate/a": zlib.compress(file), "utf-8/a": file}.items():
        site.files[f"/encoded/{path}"] = content
        assert seen(server, f"{site.url}/encoded/{path}") == seen(server, PIXELS)
    site.files["/encoded/gzip/cut"] = gzip.compress(file)[:-20]
    site.files["/encoded/gzip/bomb"] = gzip.compress(file + bytes(65 << 20), 1)
    assert "damaged or cut short" in refusal(server, image(f"{site.url}/encoded/gzip/cut"))
    assert "limit of 64 MiB" in refusal(server, image(f"{site.url}/encoded/gzip/bomb"))


def test_a_gif_is_seen_as_its_first_frame(server):
    first, animated, other = (
        seen(server, (FILES / f"{name}.gif").read_bytes()) for name in ["plain", "animated", "transparent"]
    )
    assert first == animated != other


def test_https_trusts_the_authorities_that_the_environment_names(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Site({"/a.png": png(PIXELS)}, tls) as site:
        flags = ["--allowed-media-domains", "a.test,b.test", site.host]
        with Server(QWEN, *flags, env=environment(SSL_CERT_FILE=str(certificate))) as trusting:
            assert seen(trusting, site.url + "/a.png") == seen(trusting, PIXELS)
        with Server(QWEN, *flags) as wary:
            assert "certificate" in refusal(wary, image(site.url + "/a.png"))


def test_stalled_downloads_hold_up_nothing_else_and_end_with_their_clients():
    with Site({}) as site, Server(QWEN, "--allowed-media-domains", site.host) as server:
        stalled = user(image(site.url + "/stall"))
        with ExitStack() as clients:
            for _ in range(64):
                clients.enter_context(server.connect()).send(encode_request(CHAT, {"messages": stalled}))
            wait_for(lambda: len(site.asked) == 64)
            assert "downloading" in error_of(post(server, stalled), 429)["message"]
            assert server.http.get("/health").status_code == 200
            assert post(server, HELLO).status_code == post(server, user(image(PIXELS))).status_code == 200
            assert site.abandoned == []
        wait_for(lambda: server.log().count(" 499 ") == len(site.abandoned) == 64)
        assert "time limit" not in server.log()

        last = server.connect().send(encode_request(CHAT, {"messages": stalled}))
        wait_for(lambda: len(site.asked) == 65)
    with last:
        assert last.read_response().status_code == 503


def test_downloads_count_as_buffered():
    with (
        Site({"/large": png(noise(700, 700))}) as site,
        Server(QWEN, "--allowed-media-domains", site.host, "--max-buffered", "1MiB") as server,
    ):
        assert "--max-buffered" in error_of(post(server, user(image(site.url + "/large"))), 429)["message"]
        assert post(server, user(image(noise(200, 200)))).status_code == 200


def test_requests_wait_for_memory_for_their_pixels():
    def chat(count):
        return user(*[image(noise(128, 128, seed)) for seed in range(count)])

    flags = ["--max-image-memory", "2MiB", "--max-kv-size", 64, "--max-context", 1_000_000]
    with Server(QWEN, *flags) as server, ThreadPoolExecutor(1) as pool:
        assert "--max-image-memory" in error_of(post(server, chat(30)), 400)["message"]
        with server.connect() as holder:
            holder.send(encode_request(CHAT, {"messages": chat(15), "ignore_eos": True}))
            wait_for(lambda: server.stats()["running"] == 1)
            assert server.metric("quire_image_used_bytes") == 15 * 128 * 128 * 3
            with server.connect() as impatient:
                impatient.send(encode_request(CHAT, {"messages": chat(15)}))
                wait_for(lambda: server.metric("quire_image_requests_waiting") == 1)
            wait_for(lambda: server.metric("quire_image_requests_waiting") == 0)
            patient = pool.submit(post, server, chat(15))
            wait_for(lambda: server.metric("quire_image_requests_waiting") == 1)
            assert post(server, HELLO).status_code == 200
        assert patient.result().status_code == 200
        wait_for(lambda: server.metric("quire_image_used_bytes") == 0)
