import pytest

pytest.register_assert_rewrite("cluster", "dialects", "harness", "images", "pooling")

from harness import BINARY, MODELS, Server, copy_model  # noqa: E402
from scripted import THINKING_TEMPLATE, ScriptedServer  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def binary_is_built():
    assert BINARY.is_file(), f"{BINARY} is missing: run `make build`, or set QUIRE_BUILD_DIR"


@pytest.fixture(scope="session", autouse=True)
def state_stays_out_of_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def tiny():
    """A tiny Llama with a context of 2,048 tokens."""
    with Server(MODELS / "llama", "--served-model-name", "org/tiny") as server:
        yield server


@pytest.fixture(scope="session")
def cold():
    """The same model, on a server that keeps nothing."""
    with Server(MODELS / "llama", "--disable-prefix-cache") as server:
        yield server


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """The folder of the same model with a context of 131,072 tokens."""
    return copy_model("llama", tmp_path_factory.mktemp("roomy") / "model", config={"max_position_embeddings": 131072})


@pytest.fixture(scope="session")
def scripted(roomy):
    """A model that thinks and calls tools, and says what a test tells it to."""
    with ScriptedServer(roomy, "--chat-template", THINKING_TEMPLATE) as server:
        yield server
