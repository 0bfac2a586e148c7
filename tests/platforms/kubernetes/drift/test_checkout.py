"""An edit changes one value and no other byte, in a file as people save it."""

import os

import pytest

import volgrow
from volgrow.core.errors import BadInput, Refused
from volgrow.platforms.kubernetes.drift.checkout import MAX_FILE_BYTES, Checkout

TEXT = "# größe 🐘: 1Gi\nother: 1Gi\n---\nnote: é\npersistence:\n  size: SIZE  # 1Gi\nlast: 1Gi"


def size_of(folder):
    checkout = Checkout(str(folder))
    return checkout, checkout.documents("values.yaml")[1]["persistence"]["size"]


@pytest.mark.parametrize(
    ("spelling", "line_end", "mark", "encoding"),
    [
        ("{}", "\n", "", "utf-8"),
        ('"{}"', "\r\n", "\ufeff", "utf-8"),
        ("'{}'", "\r", "", "utf-8"),
        ("&unused !!str {}", "\r\n", "\ufeff", "utf-16-le"),
        ("{}", "\n", "\ufeff", "utf-16-be"),
    ],
)
def test_only_the_value_changes(tmp_path, spelling, line_end, mark, encoding):
    def saved(size):
        return (mark + TEXT.replace("SIZE", spelling.format(size)).replace("\n", line_end)).encode(encoding)

    (file := tmp_path / "values.yaml").write_bytes(saved("1Gi"))
    file.chmod(0o640)
    checkout, size = size_of(tmp_path)
    assert size.line == 6
    checkout.write(size, "1536Mi")
    assert file.read_bytes() == saved("1536Mi")
    assert (file.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o640, [file])


def test_a_link_stays_a_link_and_none_leads_out(tmp_path):
    (top := tmp_path / "top").mkdir()
    for real in (top / "real.yaml", tmp_path / "outside.yaml"):
        real.write_text(TEXT.replace("SIZE", "1Gi"))
    (top / "values.yaml").symlink_to("real.yaml")
    (top / "out.yaml").symlink_to("../outside.yaml")
    (top / "loop.yaml").symlink_to("loop.yaml")
    os.mkfifo(top / "pipe.yaml")
    checkout, size = size_of(top)
    checkout.write(size, "2Gi")
    assert (top / "values.yaml").is_symlink() and "2Gi" in (top / "real.yaml").read_text()
    assert [checkout.documents(f"{name}.yaml") for name in ("out", "loop", "pipe")] == [[], [], []]


@pytest.mark.parametrize(
    "meanwhile",
    [lambda file: file.write_text("new: work"), lambda file: file.chmod(0o444), lambda file: os.link(file, f"{file}~")],
)
def test_a_changed_read_only_or_hard_linked_file_is_left(tmp_path, meanwhile):
    (file := tmp_path / "values.yaml").write_text(TEXT.replace("SIZE", "1Gi"))
    checkout, size = size_of(tmp_path)
    meanwhile(file)
    before = file.read_bytes()
    with pytest.raises(Refused):
        checkout.write(size, "2Gi")
    assert file.read_bytes() == before


UNREADABLE = {
    "levels of nesting": b"[" * 70 + b"]" * 70,
    "200,000 values": b"a0: &a0 [x, x]\n"
    + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)),
    "larger than 4 MiB": b"#" * (MAX_FILE_BYTES + 1),
    "not UTF-8": b"size: \xe9",
    "values.yaml:2:1: not valid YAML": b"password: [hunter2\n",
}


@pytest.mark.parametrize("problem", UNREADABLE)
def test_a_file_that_cannot_be_read_is_named(tmp_path, problem):
    (tmp_path / "values.yaml").write_bytes(UNREADABLE[problem])
    checkout = Checkout(str(tmp_path))
    assert checkout.documents("values.yaml") == []
    assert problem in checkout.unread["values.yaml"] and "hunter2" not in checkout.unread["values.yaml"]


def test_bad_usage_is_refused_before_any_cluster_is_asked():
    with pytest.raises(BadInput, match="--write needs --repo"):
        volgrow.drift(write=True)
    with pytest.raises(BadInput, match="drift is for a live Kubernetes cluster"):
        volgrow.drift("nomad")
