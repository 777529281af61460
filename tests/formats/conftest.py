import pytest

from mock_hub import MockHub
from test_hub import User, model_files


@pytest.fixture
def hub():
    mock = MockHub(model_files("llama"))
    yield mock
    mock.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)
