"""Runs schemathesis on the server's own description, and fails on any 5xx but 501."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ormsgpack
import schemathesis

from tools.shared.harness import DEFAULT_VOICE, ROOT, serving, voxhall

LENIENT = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_BIG_INT
SETTINGS = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "501"]\n'

# schemathesis imports this file for its hooks.
schemathesis.serializer("application/msgpack")(
    lambda _, value: ormsgpack.packb(value, default=str, option=LENIENT)
)

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([*voxhall(DEFAULT_VOICE), "--data-dir", folder]) as server,
    ):
        (Path(folder) / "schemathesis.toml").write_text(SETTINGS)
        command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json"]
        command += ["--checks", "not_a_server_error", "--max-examples", "50", "--seed", "1", *sys.argv[1:]]
        hooks = {"SCHEMATHESIS_HOOKS": "tools.e2e.fuzz_api", "PYTHONPATH": str(ROOT)}
        sys.exit(subprocess.run(command, cwd=folder, env=os.environ | hooks, check=False).returncode)
