import random

import pytest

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
