"""A job leaves the settings of the process as it found them."""

import gc

import pytest
from threadpoolctl import threadpool_info

from shortlist import JobStopped, ShortlistClassifier
from testbed.corpus import corpus


def settings():
    return gc.get_threshold(), [pool["num_threads"] for pool in threadpool_info()]


@pytest.fixture(scope="module")
def clf():
    return ShortlistClassifier("lexical", decision="llm", ask="all").fit(*corpus(200))


def test_overlapping_jobs_restore_them_when_the_last_ends(clf):
    before, first, second = settings(), clf.run(), clf.run()
    first.__enter__()
    with second:
        first.__exit__()
        second.outcomes(["a text"])
        assert gc.get_threshold()[0] > before[0][0]
    assert settings() == before


def test_a_stopped_job_restores_them(clf):
    before = settings()
    clf.set_params(llm=lambda prompt: "c000", llm_options={"max_requests": 0})
    with pytest.raises(JobStopped):
        clf.classify(["a text"])
    assert settings() == before
