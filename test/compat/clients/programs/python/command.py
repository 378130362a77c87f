"""The command line, input and output that all client programs share."""

import sys
import threading
from collections.abc import Callable, Iterator

Headers = list[tuple[str, bytes]]


class Command:
    def __init__(self, args: list[str]) -> None:
        pairs = dict(arg.split("=", 1) for arg in args)
        self.options = {k: v for k, v in pairs.items() if not k.startswith("X.")}
        self.settings = {k[2:]: v for k, v in pairs.items() if k.startswith("X.")}
        self.topic = self.options["topic"]

    def renamed(self, **name_of_option: str) -> dict[str, str]:
        """Returns those of the options that were given, under the client's names."""
        return {name: self.options[o] for o, name in name_of_option.items() if o in self.options}

    def headers(self) -> Headers:
        pairs = (h.split("=", 1) for h in self.options.get("headers", "").split(",") if h)
        return [(name, value.encode()) for name, value in pairs]


def run(**commands: Callable[[Command], None]) -> None:
    commands[sys.argv[1]](Command(sys.argv[2:]))


def input_lines() -> Iterator[bytes]:
    return (line.rstrip(b"\n") for line in sys.stdin.buffer)


def watch_input() -> threading.Thread:
    """Returns a thread that lives until the input ends."""
    thread = threading.Thread(target=sys.stdin.read, daemon=True)
    thread.start()
    return thread


def print_record(
    partition: int, offset: int, timestamp: int, key: bytes | None, value: bytes | None, headers: Headers
) -> None:
    fields = [b"NULL" if field is None else field for field in (key, value)]
    joined = b",".join(name.encode() + b"=" + data for name, data in headers)
    sys.stdout.buffer.write(b"%d\t%d\t%d\t%b\t%b\t%b\n" % (partition, offset, timestamp, *fields, joined))
    sys.stdout.buffer.flush()
