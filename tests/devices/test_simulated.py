"""Runs the `check_*.py` files beside it, in a process that may keep the simulated device.

To run one alone, name it: `pytest tests/devices/check_rules.py`.
"""

import subprocess
import sys
from pathlib import Path

from tests.helpers import REPOSITORY


def test_the_checks_pass_on_a_simulated_device():
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
