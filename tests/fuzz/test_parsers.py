"""Each parser of ours keeps its promise on whatever atheris finds, for FUZZ_SECONDS each."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SECONDS = int(os.environ.get("FUZZ_SECONDS", "30"))
TARGETS = sorted(path.stem for path in Path(__file__).with_name("targets").glob("*.py"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS + 300)]


@pytest.mark.parametrize("target", TARGETS)
def test_no_input_breaks_the_promise(target, tmp_path):
    options = [
        f"-max_total_time={SECONDS}",
        f"-seed={os.environ.get('FUZZ_SEED', '1')}",
        "-max_len=2048",
        "-timeout=60",
    ]
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.drive", target, tmp_path, *options],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    failing = [path.read_bytes() for path in tmp_path.glob("*-*")]
    assert result.returncode == 0, f"{failing}\n{result.stdout[-4000:]}"
    runs, edges = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", result.stdout).groups()
    print(f"{target}: {runs} inputs, {edges} edges")
