"""Feeds volgrow's parsers spoilt input, and reports each crash or stall once, with a file that repeats it.

.venv/bin/python -m tests.fuzz [--seconds 180] [--seed N] [PARSER ...]
"""

import argparse
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz.mutations import mutated
from tests.fuzz.parsers import PARSERS

STALL_SECONDS = 5  # of processor time, which a busy machine does not stretch


class Stalled(BaseException):
    """Not an `Exception`, which a parser might take for bad input."""


def _stall(*_):
    raise Stalled


def fuzz(name, seconds, seeded, folder):
    parse, samples = PARSERS[name]
    deadline, tried, places = time.process_time() + seconds, 0, set()
    while time.process_time() < deadline:
        text, tried = mutated(samples, seeded), tried + 1
        signal.setitimer(signal.ITIMER_VIRTUAL, STALL_SECONDS)
        try:
            parse(text)
        except (Exception, Stalled) as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = [each for each in frames if "/src/volgrow/" in each.filename or each is frames[0]][-1]
            if (place := f"{type(error).__name__} at {frame.filename}:{frame.lineno}") not in places:
                places.add(place)
                kept = folder / f"{name}-{len(places)}"
                kept.write_bytes(text.encode(errors="surrogatepass"))
                print(f"{kept}: {place}: {str(error)[:200]!r}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"{name}: {tried:,} inputs, {len(places)} faults", flush=True)
    return len(places)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=", ".join(PARSERS))
    parser.add_argument("--seconds", type=float, default=180, help="processor time, shared between the parsers")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    names = options.parsers or list(PARSERS)
    if unknown := set(names) - set(PARSERS):
        parser.error(f"there is no parser {', '.join(unknown)}")
    print(f"seed {options.seed}")
    signal.signal(signal.SIGVTALRM, _stall)
    folder = Path(tempfile.mkdtemp(prefix="volgrow-fuzz-"))
    faults = sum(fuzz(name, options.seconds / len(names), random.Random(options.seed), folder) for name in names)
    if not faults:
        folder.rmdir()
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
