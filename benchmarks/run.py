"""Run Shortlist beside its peers, and time every interface: `python benchmarks/run.py`."""

import subprocess
import sys
from pathlib import Path

STEPS = (
    ["peers.py"],
    ["interfaces.py", "lexical", "hybrid"],
    ["llm.py", "headline", "--rows", "150"],
    ["accuracy.py", "fit_time"],
)

for script, *parts in STEPS:
    subprocess.run([sys.executable, Path(__file__).with_name(script), *parts], check=True)
