"""Each parser that volgrow has of its own, with sound input to start from. It may refuse, and must do nothing worse."""

import contextlib
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.support.host import run_here
from volgrow.core import durations, sizes
from volgrow.core.errors import BadInput
from volgrow.core.growth.policy import PolicySettings
from volgrow.platforms.kubernetes.autoscale import policy
from volgrow.platforms.kubernetes.autoscale.policy import (
    _NAMES,
    PREFIX,
    AnnotatedObject,
    pvc_policy,
    read_record,
    record_annotations,
)
from volgrow.spec.api import api_fields
from volgrow.spec.files import parse_volume

CHECKOUT = Path(__file__).parents[2]
_RECORD = '{"changes":["2026-01-01T00:00:00Z"],"filesystem_bytes":10737418240,"used_bytes":10200547328,"inodes":1000}'
_KEYS = [
    *(PREFIX + name for name in _NAMES),
    *(value for value in vars(policy).values() if isinstance(value, str) and value.startswith("resize.topolvm")),
]


def _texts(*patterns):
    return [path.read_text() for pattern in patterns for path in sorted(CHECKOUT.glob(pattern))]


def volume_file(text):
    with contextlib.suppress(BadInput):
        api_fields(parse_volume(text.encode(errors="surrogatepass"), "file").volume)


def size(text):
    for parse in (sizes.parse_size, sizes.parse_quantity, lambda text: sizes.parse_size_request(text).resolve(2**30)):
        with contextlib.suppress(BadInput):
            found = parse(text)
            assert 0 <= found <= sizes.MAX_BYTES and sizes.format_size(found)
            assert sizes.parse_size(sizes.format_exact(found)) == sizes.parse_quantity(sizes.format_quantity(found))
    with contextlib.suppress(BadInput):
        assert abs(durations.parse_duration(text)) < float("inf")


def annotation(text):
    for key in _KEYS:
        pvc = AnnotatedObject("pvc/data", {PREFIX + "limit": "1Ti", key: text})
        with contextlib.suppress(BadInput):
            pvc_policy(pvc, [], PolicySettings(), autoresizer_class=True)
        with contextlib.suppress(BadInput):
            record_annotations(read_record(pvc, datetime.now(UTC)), pvc)


def explained(text):
    """Through the command, since what was read must also be diagnosed and shown."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(text.encode(errors="surrogatepass"))
        file.flush()
        ran = run_here("explain", "-f", file.name, expect=None)
    assert ran.returncode in (0, 1, 2, 3) and "\x1b" not in ran.stdout + ran.stderr


PARSERS = {
    "volume-files": (volume_file, _texts("tests/spec/samples/[0-9]*", "examples/*.hcl")),
    "sizes": (size, ["20GiB", "1,024.5 mb", "+25%", "+5G", "500m", "1e9", "7Ei", "1h30m", "1.5s"]),
    "annotations": (annotation, ["10Gi", "10%", "true", "4/24h, 1/1h", "1073741824", _RECORD]),
    "dumps": (explained, _texts("examples/dumps/*.yaml", "tests/**/reports/*.yaml")),
    "pasted-text": (explained, _texts("tests/**/reports/**/*.txt", "examples/**/*.txt")),
}
