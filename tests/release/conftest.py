import pytest

from tests.release.build import build_of, recordings


@pytest.fixture(params=recordings(), ids=lambda recording: recording.folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def format_2(tmp_path_factory):
    """The release that first stored procedures and Nomad's variables."""
    return build_of("9852a0e", tmp_path_factory.mktemp("release"))
