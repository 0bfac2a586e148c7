"""A program written against a release keeps working: names may be added, and none may go."""

import pytest

from tests.release import interface
from tests.release.build import TODAY, losses
from tests.release.signals import signals


def test_an_addition_is_no_loss_and_a_removal_or_change_is():
    released = {"flags": {"-n": None}, "positional": ["target", "size"], "exit": 3}
    assert not losses(released, {"flags": {"-n": None, "-A": None}, "positional": ["target", "size", "x"], "exit": 3})
    assert len(losses(released, {"flags": {}, "positional": ["size", "target"], "exit": 1})) == 4


@pytest.mark.slow
@pytest.mark.parametrize("part", interface.NAMES, ids=lambda part: part.__name__)
def test_every_released_name_is_still_there(release, part):
    released = release.read("names")[part.__name__]
    assert released and losses(released, part(TODAY)) == []


@pytest.mark.slow
def test_commands_exit_and_print_json_as_they_did(release, short_tmp):
    assert losses(release.read("answers"), interface.answers(TODAY, short_tmp)) == []


@pytest.mark.root
def test_metrics_and_events_keep_their_names_and_labels(release, namespace, tmp_path):
    assert losses(release.read("signals"), signals(TODAY, namespace, tmp_path)) == []
