import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.prompting.parse import LabelMatcher

LABELS = ["nuts", "peanuts", "3", "listeria spp.", '"quoted"', "Maße", "Masse", "it's"]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("peanuts", "peanuts"),
        (' "Nuts".\n', "nuts"),
        ("'nuts.'", "nuts"),
        ("“nuts”", "nuts"),
        ("3", "3"),
        ("Listeria spp.", "listeria spp."),
        ('"quoted"', '"quoted"'),
        ("Masse", "Masse"),
        ("MASSE", None),
        ("banana", None),
        ("The label is nuts", None),
        ("nut", None),
        ("nuts\npeanuts", None),
        ("nuts..", None),
        ("", None),
        ("<think>nuts? No.</think>\n\npeanuts", "peanuts"),
        ("nuts, or perhaps\n</think>\nPeanuts.", "peanuts"),
        ("<thought>Hm.</thought>nuts", "nuts"),
        ("[THINK]Hm.[/THINK]nuts", "nuts"),
        ('```json\n{"label": "nuts"}\n```', "nuts"),
        ('<think>Hm.</think>\n``` JSON\r\n{"label": 3}\r\n```\n', "3"),
        ('```json {"label": "nuts"}```', "nuts"),
        ("```\nnuts\n```", "nuts"),
        ("```nuts```", "nuts"),
        ("<think>nuts", None),
        ("<think>nuts</think>", None),
        ("<think>Hm.</think>It is nuts", None),
        ('```json\n{"label": "nut"}\n```', None),
        ('{"label": ["nuts", "peanuts"]}', None),
        ("```\nnuts\n```\n```\npeanuts\n```", None),
    ],
)
def test_only_an_exact_label_matches(reply, label):
    assert LabelMatcher(LABELS).match(reply) == (label and LABELS.index(label))


def test_any_label_matches_itself_and_no_longer_text_does():
    generator = random.Random(0)
    for _ in range(300):
        drawn = ("".join(generator.choices("aAb.\"' ", k=4)).strip() for _ in range(8))
        labels = list(filter(None, dict.fromkeys(drawn)))
        matcher = LabelMatcher(labels)
        for number, label in enumerate(labels):
            assert matcher.match(f" {label}\n") == number
            assert matcher.match(f"{label} z") is None


@given(st.lists(st.text("aA `{}\n</think>", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_any_label_is_found_in_fenced_json_after_thoughts(labels):
    labels = list(dict.fromkeys([*labels, "</think>"]))
    matcher = LabelMatcher(labels)
    for number, label in enumerate(labels):
        fenced = f"```json\n{json.dumps({'label': label})}\n```"
        assert matcher.match(label) == matcher.match(fenced) == number
        assert matcher.match(f"<think>{labels[0][0]}?</think>\n{fenced}") == number
