"""Flag comments with any number of labels, or with none.

    python examples/moderation.py

The comments are put together from model-written phrases, so they say nothing about accuracy.
"""

import random

from shortlist import ShortlistClassifier

REMARKS = [
    "I tried this recipe on Sunday.",
    "The second chapter was slow.",
    "Does anyone know when it opens?",
    "Thanks for the clear write-up.",
    "The ferry was late again.",
    "My tomatoes did well this year.",
    "I see it differently.",
    "That was a close match.",
]
PHRASES = {
    "rude": ["You are a fool.", "What a stupid take.", "Nobody asked you.", "Oh, do shut up."],
    "spam": ["Buy cheap watches now!", "Click for a free prize!", "Earn cash from home!"],
    "personal data": ["Her phone number is below.", "Here is his home address."],
}

chance = random.Random(0)
comments, labels = [], []
for _ in range(400):
    labels.append([label for label in PHRASES if chance.random() < 0.25])
    parts = chance.sample(REMARKS, 2) + [chance.choice(PHRASES[label]) for label in labels[-1]]
    comments.append(" ".join(chance.sample(parts, len(parts))))

# "joint": the set holds all of a comment's labels 90% of the time. "label" promises that for
# each label on its own. A comment with no label gets the `none_label`.
clf = ShortlistClassifier(multi_label=True, coverage=0.9, guarantee="joint", none_label="fine")
clf.fit(comments[:-10], labels[:-10])

for comment, row in zip(comments[-10:], clf.classify(comments[-10:]).itertuples(), strict=True):
    print(f"{comment}\n    {row.pred}{' (to review)' if row.review else ''}")
