import numpy as np

from shortlist.data.links import Link, count_pairs, likeliest_pairs

# Fine classes 0 and 1 lie under coarse class 0, and fine class 2 under coarse class 1.
LINK = Link(0, 1, count_pairs(np.array([0, 1, 2]), np.array([0, 0, 1]), (3, 2)))


def pair(fine, coarse, from_scorer=True):
    found = likeliest_pairs([LINK], [np.array([fine]), np.array([coarse])], np.array([from_scorer]))
    return [int(column[0]) for column in found]


def test_a_sure_fine_label_is_not_given_up_for_a_doubtful_category():
    assert pair([0.006, 0.004, 0.95], [0.7, 0.3]) == [2, 1]


def test_a_close_call_goes_to_the_scorers_category_unless_an_llm_has_spoken():
    assert pair([0.1, 0.3, 0.6], [0.51, 0.49]) == [1, 0]
    assert pair([0.1, 0.3, 0.6], [0.51, 0.49], from_scorer=False) == [2, 1]
