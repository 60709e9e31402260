"""Runs schemathesis on the server's own description, and fails on any 5xx but 501."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from common import DEFAULT_VOICE, serving, voxhall

SETTINGS = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "501"]\n'

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([*voxhall(DEFAULT_VOICE), "--data-dir", folder]) as server,
    ):
        (Path(folder) / "schemathesis.toml").write_text(SETTINGS)
        command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.url}/openapi.json"]
        command += ["--checks", "not_a_server_error", "--max-examples", "50", "--seed", "1", *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=folder, check=False).returncode)
