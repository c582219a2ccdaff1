import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from shortlist import ShortlistClassifier
from shortlist.eval import compare, evaluate
from testbed.corpus import Scripted, corpus, tagged

pytestmark = pytest.mark.filterwarnings("ignore::shortlist.errors.ShortlistWarning")
SCRIPT = "<script>console.error(1)</script>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.text = html, set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Every text, label, task name and reply in these holds markup."""
    folder = tmp_path_factory.mktemp("reports")
    texts, labels = corpus(150, classes=5)
    texts = [f"{SCRIPT} {text} {'long' * 40}" for text in texts]
    y = {f"task {SCRIPT}": [f"{SCRIPT}{label}" for label in labels]}
    llm = Scripted(lambda prompt: f"reply {SCRIPT}")
    options = {"scorers": "bow-svm", "folds": 2}
    compare(texts, y, llms=llm, decisions="llm", output=folder / "single", **options)
    texts, y = tagged(200, 0)
    y = y.add_prefix(SCRIPT)
    compare(texts, y, multi_label=True, output=folder / "multi", **options)
    clf = ShortlistClassifier("bow-svm", multi_label=True).fit(texts[:150], y[:150])
    evaluate(clf, texts[150:], y[150:], report=folder / "model" / "report.html")
    return {name: folder / name / "report.html" for name in ("single", "multi", "model")}


@pytest.mark.parametrize("name", ["single", "multi", "model"])
def test_a_report_is_self_contained_and_shows_markup_as_text(reports, name):
    page = Page(reports[name].read_text("utf-8"))
    assert "script" not in page.tags
    assert SCRIPT in page.text
    assert all(link.startswith(("#", "data:")) for link in page.links)
    charts = re.findall(r"<svg.*?</svg>", page.html, re.DOTALL)
    assert len(charts) >= 4
    for chart in charts:
        assert not re.search(r"\b(nan|inf)\b", chart)
        assert ElementTree.fromstring(chart).get("aria-label")


def test_a_comparison_opens_with_its_recommendation_and_has_every_section(reports):
    single, multi = (Page(reports[name].read_text("utf-8")).text for name in ("single", "multi"))
    sections = ["Use bow-svm", "Accuracy against tokens", "Coverage against set size"]
    sections += ["Class support", "invalid_label", "taken for", "Sample prompts", f"reply {SCRIPT}"]
    assert [single.index(s) for s in sections] == sorted(single.index(s) for s in sections)
    for section in ("Jaccard index", "Hamming loss of", "Set sizes at ε = 0.05", "correlation"):
        assert section in multi


@pytest.mark.parametrize(
    "options", [{"coverage": None}, {"conformal": "cross"}, {"conformal": "mondrian"}]
)
@pytest.mark.parametrize("rows", [1, 30])
def test_any_model_has_a_report_even_on_one_row(options, rows, tmp_path):
    clf = ShortlistClassifier("support", **options).fit(*corpus(100, classes=4))
    found = evaluate(clf, *corpus(rows, classes=6, seed=1), report=tmp_path / "r.html")
    assert f"{found['tasks']['label']['accuracy']:.3f}" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_chromium_shows_each_report_at_laptop_and_phone_width_with_no_error(reports, tmp_path):
    frames = "".join(
        f'<iframe src="{path.as_uri()}" width="{width}"></iframe>'
        for path in reports.values()
        for width in (360, 1280)
    )
    (tmp_path / "frames.html").write_text(
        f"{frames}<script>onload = () => document.body.textContent = Array.from(frames, frame => "
        "frame.document.documentElement).map(page => page.querySelector('svg') && "
        "page.scrollWidth <= page.clientWidth)</script>"
    )
    command = [CHROMIUM, *QUIET.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"]
    shown = subprocess.run(
        [*command, (tmp_path / "frames.html").as_uri()], capture_output=True, text=True, timeout=300
    )
    assert Page(shown.stdout).text.strip() == ",".join(["true"] * 6)
    assert "CONSOLE" not in shown.stderr
