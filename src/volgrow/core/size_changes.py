"""Sizes that are shown side by side, where rounding must not make different ones look alike."""

from collections.abc import Callable, Iterable

from volgrow.core.sizes import format_exact, format_size


def distinct_format(sizes: Iterable[int | None]) -> Callable[[int], str]:
    """Rounds each size, unless that would give it the spelling of another."""
    rounded = {size: format_size(size) for size in sizes if size is not None}
    spellings = list(rounded.values())
    return lambda size: rounded[size] if spellings.count(rounded[size]) == 1 else format_exact(size)


def format_change(before_bytes: int, after_bytes: int, joint: str = "->") -> str:
    spell = distinct_format((before_bytes, after_bytes))
    return f"{spell(before_bytes)} {joint} {spell(after_bytes)}"
