"""The characters in scikit-llm's zero-shot prompts. `teaching.py` runs this in its environment.

Its classifier sends one such prompt a row, and a system message besides.
"""

import json
import sys

from skllm.prompts.builders import build_zero_shot_prompt_slc

texts, labels = json.load(sys.stdin)
print(sum(len(build_zero_shot_prompt_slc(text, repr(labels))) for text in texts))
