"""The lint step that keeps each layer to its own includes."""

import runpy
from pathlib import Path

import pytest

violations = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts/check_layers.py"))["violations"]


@pytest.mark.parametrize(
    ("file", "line", "complaints"),
    [
        ("scheduler/plan.cpp", '#include "base/error.h"', []),
        ("scheduler/plan.cpp", "#include <sys/mman.h>", []),
        ("scheduler/plan.cpp", '#include "formats/json.h"', ["scheduler may not use formats"]),
        ("backend/cpu/ops.h", "#  include <cache/pool.h>", ["backend may not use cache"]),
        ("backend/cpu/ops.h", '#include "../../models/model.h"', ["backend may not use models"]),
        ("cli/serve.cpp", '#include "server/server.h"', []),
        ("cli/commands.h", '#include "server/server.h"', ["cli may not use server"]),
        ("api/llm.cpp", '#include "server/routes.h"', ["api may not use server"]),
        ("chat/turns.cpp", '#include "dialects/failure.h"', ["chat may not use dialects"]),
        ("server/http/transport.cpp", "#include <boost/asio/post.hpp>", []),
        ("dialects/failure.cpp", "#include <boost/beast/http/status.hpp>", ["dialects may not use boost"]),
        ("cli/serve.cpp", "#include <boost/asio/post.hpp>", ["cli may not use boost"]),
        ("extras/new.h", "", ["'extras' is not a layer; add it to check_layers.py"]),
    ],
)
def test_only_an_include_of_a_forbidden_layer_is_reported(tmp_path, file, line, complaints):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(line)
    assert [message.split(": ", 1)[1] for message in violations(tmp_path)] == complaints
