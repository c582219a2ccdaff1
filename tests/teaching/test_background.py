import psutil
import pytest

from shortlist import ShortlistClassifier, ShortlistError
from shortlist.teaching.background import BackgroundPlanner
from testbed.corpus import corpus


def test_it_plans_as_in_process_starts_again_after_a_crash_and_leaves_nothing():
    model = ShortlistClassifier("lexical").fit(*corpus(40, 4))
    here, apart = (model.review(corpus(60, 4, seed=1)[0]) for _ in range(2))
    planner, others = BackgroundPlanner(apart.planner), set(psutil.Process().children())
    apart.learn(quick=True, planner=planner)
    [child] = set(psutil.Process().children()) - others
    child.kill()
    with pytest.raises(ShortlistError, match="process has ended"):
        apart.learn(quick=True, planner=planner)
    apart.learn(quick=True, planner=planner)
    here.learn(quick=True)
    assert apart.batch(20) == here.batch(20)
    planner.close()
    assert set(psutil.Process().children()) == others
