"""Makes images, the messages that carry them, and a site that serves them."""

import base64
import http.server
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness import CHAT, PATIENCE

# The flags under which a quantised, bounded cache once failed with images in a batch.
BOUNDED = (
    "--max-kv-size {} --kv-cache-quantization --kv-cache-quantization-bits 8 --disable-prefix-cache"
    " --no-memory-aware-cache"
)


def noise(width, height, seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def png_of_rows(width, height, colour_type, rows, *chunks, depth=8, level=1):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    parts = [header, *chunks, (b"IDAT", zlib.compress(rows, level)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts)


def png(pixels, *chunks):
    """From [height][width][1, 3 or 4]."""
    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    return png_of_rows(width, height, {1: 0, 3: 2, 4: 6}[channels], rows, *chunks)


def image(source, **members):
    """A message's part, from pixels, a file's bytes or a URL."""
    if isinstance(source, np.ndarray):
        source = png(source)
    if isinstance(source, bytes):
        source = "data:image/png;base64," + base64.b64encode(source).decode()
    return {"type": "image_url", "image_url": {"url": source} | members}


def message(role, *parts):
    content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "content": content}


def user(*parts):
    return [message("user", *parts)]


def reply_to(server, messages, **options):
    """A seeded reply with its logprobs, through the openai package; and how many tokens were cached."""
    defaults = {"model": "any", "seed": 1, "max_tokens": 6, "logprobs": True, "top_logprobs": 2}
    options = defaults | {"extra_body": {"ignore_eos": True}} | options
    reply = server.openai.chat.completions.create(messages=messages, **options)
    return reply.choices, reply.usage.prompt_tokens_details.cached_tokens


def post(server, messages, **body):
    return server.http.post(CHAT, json={"messages": messages, "max_tokens": 1} | body)


def check_together_equals_alone(server, chats, **options):
    """For a server under BOUNDED."""
    alone = [reply_to(server, chat, **options) for chat in chats]
    steps_alone = server.stats()["steps"]
    with ThreadPoolExecutor(len(chats)) as pool:
        together = list(pool.map(lambda chat: reply_to(server, chat, **options), chats))
    assert together == alone
    assert len({str(choices) for choices, _ in alone}) == len(chats)
    assert [cached for _, cached in together] == [0] * len(chats)
    stats = server.stats()
    assert stats["steps"] - steps_alone < steps_alone, "no two requests shared a step"
    assert (stats["used_bytes"], stats["cached_bytes"], stats["free_bytes"]) == (0, 0, stats["total_bytes"])
    assert server.metric("quire_image_cached_bytes") == 0


class Site(http.server.ThreadingHTTPServer):
    """Serves `files` on 127.0.0.1. A value that is text redirects there; `/stall` waits until its client leaves.

    A path that starts with `/encoded/NAME/` is sent with that Content-Encoding.
    """

    request_queue_size = 128

    class Handler(http.server.BaseHTTPRequestHandler):
        timeout = PATIENCE

        def do_GET(self):
            self.server.asked.append(self.path)
            if self.path == "/stall":
                self.rfile.read()
                self.server.abandoned.append(self.path)
                return
            content = self.server.files.get(self.path)
            self.send_response(404 if content is None else 302 if isinstance(content, str) else 200)
            if isinstance(content, str):
                self.send_header("Location", content)
            if self.path.startswith("/encoded/"):
                self.send_header("Content-Encoding", self.path.split("/")[2])
            self.end_headers()
            if isinstance(content, bytes):
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    def __init__(self, files, tls=None):
        super().__init__(("127.0.0.1", 0), self.Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.files, self.asked, self.abandoned = files, [], []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
