"""Run Shortlist beside its peers, and time every interface."""

import argparse
import subprocess
import sys
from pathlib import Path

STEPS = (
    ["peers.py"],
    ["accuracy.py", "fit_time"],
    ["llm.py", "headline", "--rows", "300"],
    ["interfaces.py", "small"],
)
LARGE = ["interfaces.py", "large"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--large", action="store_true", help="add the cases of 100,000 rows")
for script, *parts in [*STEPS, *[LARGE] * parser.parse_args().large]:
    subprocess.run([sys.executable, Path(__file__).with_name(script), *parts], check=True)
