import pytest

from tests.deletion.clinic import Clinic


@pytest.fixture
def clinic(tmp_path, server):
    return Clinic(tmp_path / "my clinic", server)
