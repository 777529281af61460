"""include/quire/c_api.h, through ctypes, which releases the GIL in every call."""

import ctypes
import json
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

Json = dict[str, Any]

# Python handles Ctrl-C only between calls.
LONGEST_WAIT_MS = 50
END, EVENT = 0, 1


class QuireError(RuntimeError):
    """A request's `status` is as HTTP's, and `param` names the field at fault. Both are None if loading failed."""

    def __init__(self, message: str, status: int | None = None, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


class CEvent(ctypes.Structure):
    _fields_ = (
        ("status", ctypes.c_int),
        ("is_streamed", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
    )


Progress = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_uint64)


def load_library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(Path(__file__).parent / "libquire.so"))
    handle, text = ctypes.c_void_p, ctypes.c_char_p
    signatures: dict[str, tuple[Any, list[Any]]] = {
        "quire_version": (text, []),
        "quire_open": (handle, [text, Progress, handle]),
        "quire_last_error": (text, []),
        "quire_close": (None, [handle]),
        "quire_send": (handle, [handle, text, text, text, ctypes.c_size_t]),
        "quire_read": (ctypes.c_int, [handle, ctypes.c_int, ctypes.POINTER(CEvent)]),
        "quire_cancel": (None, [handle]),
        "quire_finish": (None, [handle]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


library = load_library()


def version() -> str:
    return str(library.quire_version().decode())


def last_error() -> QuireError:
    return QuireError(library.quire_last_error().decode(errors="replace"))


@dataclass(frozen=True)
class Event:
    status: int
    is_streamed: bool
    name: str
    data: bytes

    def json(self) -> Json:
        """Raises QuireError if the event is an error."""
        body: Json = json.loads(self.data)
        if self.status == 200:
            return body
        error = body.get("error", body)
        if isinstance(error, str):
            raise QuireError(error, self.status)
        raise QuireError(error.get("message", self.data.decode()), self.status, error.get("param"), error.get("code"))


class Request:
    """An iterator of events. Dropping it stops the request."""

    def __init__(self, models: "Models", handle: int) -> None:
        self._models = models  # They stay open while it is.
        self._handle = handle
        self._reading = threading.Lock()
        weakref.finalize(self, library.quire_finish, handle).atexit = False

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        event = CEvent()
        try:
            with self._reading:
                while (result := library.quire_read(self._handle, LONGEST_WAIT_MS, ctypes.byref(event))) != EVENT:
                    if result == END:
                        raise StopIteration
                return Event(event.status, bool(event.is_streamed), event.name.decode(), event.data)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def cancel(self) -> None:
        library.quire_cancel(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.cancel()


class Models:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        process = os.getpid()
        # A forked child has none of the threads that closing waits for.
        self._close = weakref.finalize(self, lambda: os.getpid() == process and library.quire_close(handle))
        self._process = process

    def send(self, method: str, path: str, body: bytes) -> Request:
        if os.getpid() != self._process:
            raise QuireError("a model cannot be used after a fork; load it in the child")
        with self._lock:
            if not self._close.alive:
                raise QuireError("the model has been closed")
            handle = library.quire_send(self._handle, method.encode(), path.encode(), body, len(body))
        if not handle:
            raise last_error()
        return Request(self, handle)

    def close(self) -> None:
        with self._lock:
            self._close()


def open_models(options: Mapping[str, object]) -> Models:
    """Loads on another thread, so that Ctrl-C comes through. That also ends a download."""
    text = json.dumps(options, default=os.fspath).encode()
    opened: Future[Models] = Future()
    is_given_up = threading.Event()
    announced: set[bytes] = set()

    def report(_context: int, file: bytes, _done: int, total: int) -> bool:
        if file not in announced and total >= 1 << 20:
            announced.add(file)
            print(f"quire: downloading {file.decode(errors='replace')} ({total >> 20} MiB)", file=sys.stderr)
        return is_given_up.is_set()

    def load() -> None:
        if handle := library.quire_open(text, Progress(report), None):
            opened.set_result(Models(handle))
        else:
            opened.set_exception(last_error())

    threading.Thread(target=load, name="quire_open", daemon=True).start()
    try:
        return opened.result()
    finally:
        is_given_up.set()
