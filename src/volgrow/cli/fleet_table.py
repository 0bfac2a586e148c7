"""Many volumes at a glance: a table that fits the terminal, its order and its totals."""

import math
import textwrap
from collections.abc import Callable, Sequence
from datetime import timedelta
from enum import StrEnum

from volgrow.cli.output import STATE_STYLES, Cell, can_print, print_cells, print_table, room_on_screen, say
from volgrow.core.durations import format_age
from volgrow.core.size_changes import distinct_format, format_change
from volgrow.core.sizes import format_size
from volgrow.core.view import Usage, VolumeView
from volgrow.diagnosis.causes import full
from volgrow.diagnosis.report import Report, State

_WIDE_HEADER = ("TARGET", "REQUESTED", "ALLOCATED", "DISK", "CAPACITY", "FILESYSTEM", "USED", "INODES")
_BAR_WIDTHS = (20, 10, 5)
_GAP = 2
_YEAR_SECONDS = 365 * 86400
_OUT_OF_ROOM = {cause.id for cause in full.CAUSES}


class Order(StrEnum):
    NAME = "name"
    USE = "use"
    SIZE = "size"
    UNUSED = "unused"
    FULL_IN = "full-in"


def _usage(view: VolumeView) -> Usage | None:
    return view.usage if view.usage and view.usage.is_possible else None


def _is_out_of_room(report: Report) -> bool:
    return any(finding.cause in _OUT_OF_ROOM for finding in report.findings)


def _use_rank(report: Report) -> float | None:
    if usage := _usage(report.view):
        return -usage.used_share
    return -1 if _is_out_of_room(report) else None  # on a crashing workload's word


_RANKS: dict[Order, Callable[[Report], float | None]] = {
    Order.NAME: lambda _: None,
    Order.USE: _use_rank,
    Order.SIZE: lambda report: -size if (size := report.view.capacity_bytes) else None,
    Order.UNUSED: lambda report: -usage.available_bytes if (usage := _usage(report.view)) else None,
    Order.FULL_IN: lambda report: 0 if report.full else report.view.seconds_until_full,
}


def in_order(reports: Sequence[Report], order: Order) -> list[Report]:
    """What most needs a look comes first, and what is not known comes last."""

    def key(report: Report) -> tuple[float, str, str]:
        rank = _RANKS[order](report)
        return math.inf if rank is None else rank, report.view.target_namespace or "", report.view.target

    return sorted(reports, key=key)


def _full_in(view: VolumeView) -> str:
    seconds = view.seconds_until_full
    if seconds is None:
        return "-"
    return ">1y" if seconds > _YEAR_SECONDS else format_age(timedelta(seconds=seconds))


def _wide_row(view: VolumeView) -> list[str]:
    usage = _usage(view)
    sizes = [view.requested_bytes, view.allocated_bytes, view.volume_bytes, view.capacity_bytes]
    spell = distinct_format(sizes)
    cells = [view.row_name, *("-" if size is None else spell(size) for size in sizes)]
    if usage is None:
        return [*cells, "-", "-", "-"]
    counts = usage.inode_counts
    inodes_percent = 100 - 100 * counts[1] / counts[0] if counts else usage.inodes_used_percent
    used = f"{format_size(usage.used_bytes)} ({usage.used_share:.0%})"
    return [
        *cells,
        format_size(usage.filesystem_bytes),
        used,
        "-" if inodes_percent is None else f"{inodes_percent:.0f}%",
    ]


def print_wide(reports: Sequence[Report], *, namespaces: bool, forecasts: bool) -> None:
    header = [*["NAMESPACE"] * namespaces, *_WIDE_HEADER, *["FULL IN"] * forecasts, "STATE", "CAUSE"]
    rows = (
        [
            *[report.view.namespace or "-"] * namespaces,
            *_wide_row(report.view),
            *[_full_in(report.view)] * forecasts,
            report.state_in_words,
            ",".join(report.main_causes) or "-",
        ]
        for report in reports
    )
    print_table(header, rows)


def _use_cell(report: Report, width: int) -> Cell:
    if (usage := _usage(report.view)) is None:
        return Cell("-")
    used, free = "█░" if can_print("█░") else "#."
    filled = math.floor(round(usage.used_share, 2) * width)  # only 100% fills it
    style = "red" if report.is_outage else "yellow" if _is_out_of_room(report) else "green"
    return Cell(f"{used * filled}{free * (width - filled)} {usage.used_share:4.0%}", style)


def _detail(report: Report) -> str:
    before, after = report.view.capacity_bytes, report.view.requested_bytes
    change = format_change(before, after) if before and after and after > before else None
    return ", ".join(filter(None, (*report.main_causes, change)))


def _row(report: Report, bar_width: int, *, namespaces: bool, forecasts: bool) -> list[Cell]:
    view = report.view
    size = view.capacity_bytes or view.requested_bytes
    return [
        *[Cell.of(view.namespace or "-")] * namespaces,
        Cell.of(view.row_name),
        Cell("-" if size is None else format_size(size)),
        _use_cell(report, bar_width),
        *[Cell(_full_in(view))] * forecasts,
        Cell(report.state_in_words, STATE_STYLES[report.state_in_words]),
        Cell(_detail(report)),
    ]


def _width(table: Sequence[Sequence[Cell]], column: int, most: float = math.inf) -> int:
    """The header always counts, and another cell only if it fits."""
    return max([table[0][column].width, *(row[column].width for row in table if row[column].width <= most)]) + _GAP


def _folded(table: list[list[Cell]], names: int, columns: int) -> list[list[Cell]]:
    """No cell is cut. A long name gets a line of its own above its row, and a long cause one below."""
    widths = [_width(table, column) for column in range(len(table[0]) - 1)]
    room = columns - sum(widths[names:]) - table[0][-1].width
    if sum(widths[:names]) > room:
        widths[: names - 1] = [_width(table, 0, room // 3)] * (names - 1)
        widths[names - 1] = _width(table, names - 1, room - sum(widths[: names - 1]) - _GAP)
    lines = []
    for *cells, detail in table:
        if any(cell.width + _GAP > width for cell, width in zip(cells[:names], widths, strict=False)):
            lines.append(
                [cell.padded(max(width, cell.width + _GAP)) for cell, width in zip(cells[:names], widths, strict=False)]
            )
            cells[:names] = [Cell("")] * names
        lines.append([cell.padded(width) for cell, width in zip(cells, widths, strict=True)])
        if sum(widths) + detail.width > columns:
            lines.append([Cell(" " * (sum(widths[: names - 1]) + _GAP) + ("└ " if can_print("└") else "^ "))])
        lines[-1].append(detail)
    return lines


def print_compact(reports: Sequence[Report], *, namespaces: bool, forecasts: bool) -> None:
    """In a pipe each volume keeps to one line, so that it can be searched."""
    names = [*["NAMESPACE"] * namespaces, "TARGET"]
    header = [Cell(name, "bold") for name in (*names, "SIZE", "USED", *["FULL IN"] * forecasts, "STATE", "CAUSE")]
    columns = room_on_screen()
    for bar_width in _BAR_WIDTHS:
        table = [header, *(_row(report, bar_width, namespaces=namespaces, forecasts=forecasts) for report in reports)]
        needed = sum(_width(table, column) for column in range(len(header))) - _GAP
        if needed <= (columns or 80):
            break
    print_cells(_folded(table, len(names), columns or needed))


def print_totals(reports: Sequence[Report], left_over: Sequence[int] = ()) -> None:
    volumes = [report for report in reports if report.view.is_volume and report.view.capacity_bytes]
    samples = [usage for report in volumes if (usage := _usage(report.view))]
    used = f"{format_size(sum(usage.used_bytes for usage in samples))} used" if samples else "use unknown"
    if 0 < len(samples) < len(volumes):
        used += f" in {len(samples)} of {len(volumes)}"
    out_of_room = sum(map(_is_out_of_room, reports))
    parts = (
        f"{format_size(sum(report.view.capacity_bytes or 0 for report in volumes))} provisioned",
        used,
        f"{out_of_room} nearly full" if samples or out_of_room else "",
        f"{sum(report.settled and report.state is not State.READY for report in reports)} stuck",
        f"{len(left_over)} left-over PV{'s' * (len(left_over) > 1)} ({format_size(sum(left_over))})"
        if left_over
        else "",
    )
    say("\n" + textwrap.fill(f"Total: {', '.join(filter(None, parts))}", room_on_screen() or 200))
