"""The `volgrow` command."""

import sys


def main() -> int:
    if sys.argv[1:2] == ["resizer"]:
        # The sidecar reads Go's flag syntax, and its memory has no room for Typer and Rich.
        from volgrow.resizer.main import main as run_resizer

        return run_resizer(sys.argv[2:])
    from volgrow.cli.app import run

    return run()


if __name__ == "__main__":
    sys.exit(main())
