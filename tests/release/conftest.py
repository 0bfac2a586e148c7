import pytest

from tests.release.build import recordings


@pytest.fixture(params=recordings(), ids=lambda recording: recording.folder.name)
def release(request):
    return request.param
