"""LangGraph: a node publishes an article, and the process dies before its checkpoint. The thread is then resumed.

Run it with: examples/run publish
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from examples.stage import Services, binary, configure

here = Path(__file__).resolve().parent
for title, wrapper in [
    ("Without the sidecar", []),
    ("Under `sidecar run`", [binary(), "run", "--"]),
    ("Under `sidecar run --no-instrument`", [binary(), "run", "--no-instrument", "--"]),
]:
    with Services() as services, tempfile.TemporaryDirectory() as folder:
        configure(Path(folder), (here / "sidecar.yaml").read_text(), services)
        command = [*wrapper, sys.executable, str(here / "agent.py"), services.url]
        for status in (9, 0):  # the crash, then the resume
            agent = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if agent.returncode != status:
                sys.exit(f"The agent exited with {agent.returncode}:\n{agent.stderr}")
        print(f"{title}: {len(services.find('/blog/articles'))} published", flush=True)
