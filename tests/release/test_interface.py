"""A program written against a release keeps working: names may be added, and none may go."""

import pytest

from tests.release import interface
from tests.release.build import TODAY, losses, recordings
from tests.release.signals import signals


def test_an_addition_is_no_loss_and_a_removal_or_change_is():
    released = {"flags": {"-n": None}, "positional": ["target", "size"], "exit": 3}
    assert not losses(released, {"flags": {"-n": None, "-A": None}, "positional": ["target", "size", "x"], "exit": 3})
    assert len(losses(released, {"flags": {}, "positional": ["size", "target"], "exit": 1})) == 4


def losses_from_releases(name, today):
    assert len(recordings()) > 1
    return [loss for each in recordings() for loss in losses(each.read(name), today, each.folder.name)]


@pytest.mark.slow
def test_every_released_name_is_still_there():
    assert losses_from_releases("names", {part.__name__: part(TODAY) for part in interface.NAMES}) == []


@pytest.mark.slow
def test_commands_exit_and_print_json_as_they_did(short_tmp):
    assert losses_from_releases("answers", interface.answers(TODAY, short_tmp)) == []


@pytest.mark.root
def test_metrics_events_and_the_json_of_claims_keep_their_names(namespace, tmp_path):
    assert losses_from_releases("signals", signals(TODAY, namespace, tmp_path)) == []
