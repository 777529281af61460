"""The `quire` command, which is the program inside this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/quire", ["quire", *sys.argv[1:]])


if __name__ == "__main__":
    main()
