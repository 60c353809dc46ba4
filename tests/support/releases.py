"""Running a program on an earlier release, to see what that stored."""

import os
import subprocess
import sys

from .processes import ROOT


def run_in_0_3(program, folder, *arguments):
    """The release comes from this repository's history, so the clone must be a full one."""
    archive = subprocess.check_output(["git", "archive", "5827f7d", "packages"], cwd=ROOT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folder.glob("packages/*/src")))}
    check = f"import throttle_core; assert throttle_core.__file__.startswith({str(folder)!r})\n"
    subprocess.run([sys.executable, "-c", check + program, *arguments], env=env, check=True)
