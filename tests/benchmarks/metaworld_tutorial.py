"""Follow the tutorial's Metaworld section in a new folder, with our wheel. It downloads packages.

python -m tests.benchmarks.metaworld_tutorial FOLDER
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import tutorial

SECTION = "Another Python: Metaworld"


def main(folder):
    folder.mkdir(parents=True)
    run = {"check": True, "cwd": folder}
    root = tutorial.PAGE.parents[1]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], check=True, cwd=root
    )
    subprocess.run([sys.executable, "-m", "venv", "host"], **run)
    subprocess.run([folder / "host/bin/pip", "install", "-q", *folder.glob("*.whl")], **run)
    # The tutorial's "~" becomes the folder.
    for line in tutorial.commands(SECTION):
        print(f"$ {line}", flush=True)
        environment = os.environ | {"PATH": f"{folder}/host/bin:{os.environ['PATH']}", "PIP_QUIET": "1"}
        subprocess.run(line.replace("~", str(folder)), shell=True, env=environment, **run)
        if "plugin new" in line:
            (folder / "meta-bench/meta_bench/skills.py").unlink()
            for path, source in tutorial.files(SECTION).items():
                (folder / "meta-bench" / path).write_text(source.replace("~", str(folder)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
