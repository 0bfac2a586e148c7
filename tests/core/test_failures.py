import pytest

from volgrow.core.failures import Code, Failure, FailureClass, classify, code_in
from volgrow.core.retry import Backoff


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        (FailureClass.UNCERTAIN, {"Canceled", "DeadlineExceeded", "Unavailable", "ResourceExhausted", "Aborted"}),
        (FailureClass.INFEASIBLE, {"InvalidArgument", "OutOfRange", "NotFound"}),
        (FailureClass.IN_USE, {"FailedPrecondition"}),
        (FailureClass.UNSENT, set()),
    ],
)
def test_codes_are_classed_as_kubernetes_classes_them(kind, labels):
    assert {code.label for code in Code if classify(code) is kind} == labels


def test_the_outermost_code_is_found_again_in_a_stored_error():
    nested = Failure.from_status(Code.ABORTED, "busy").message
    assert nested == "rpc error: code = Aborted desc = busy"
    assert [code_in(f"failed: {Failure.from_status(code, nested).message}") for code in Code] == list(Code)
    assert code_in("no code") is None and code_in("rpc error: code = Novel") is None


@pytest.mark.parametrize(("failures", "seconds"), [(1, 1), (2, 2), (9, 256), (10, 300), (10**6, 300)])
def test_backoff_doubles_to_its_ceiling_with_up_to_a_tenth_of_jitter(failures, seconds):
    delays = {Backoff(1, 300).delay(failures) for _ in range(20)}
    assert len(delays) > 1 and seconds <= min(delays) and max(delays) <= seconds * 1.1
