import json
import signal
import threading
from contextlib import ExitStack

import httpx
import pandas as pd
import pytest

from shortlist import ShortlistClassifier
from shortlist.jobs.review import ReviewJob
from shortlist.web.review import ReviewPage
from testbed.browser import CHROMIUM, chromium, review_command
from testbed.cli import TRAIN, read, write_csv
from testbed.corpus import tagged

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = '<img src=x onerror="document.title=1"> & <b>'
CLASSES = pd.DataFrame(
    [(name, f"About {name}", "", "") for name in sorted(set(TRAIN["hazard"]))]
    + [(MARKUP, MARKUP, "", ""), ("nickel", "A metal", "cupronickel|Münze", "28.1")],
    columns=["label", "description", "synonyms", "code"],
)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "hazard.model"
    rows = TRAIN[:100]
    ShortlistClassifier("lexical", classes=CLASSES).fit(rows["title"], rows["hazard"]).save(path)
    return path


@pytest.fixture
def titles(tmp_path):
    rows = [[f"😀 {MARKUP} {title}", MARKUP] for title in TRAIN["title"][100:]]
    return write_csv(tmp_path / "new.csv", ["title", "note"], rows)


@pytest.fixture
def serve(tmp_path):
    """Start a page's server in this process."""
    with ExitStack() as stack:

        def start(model, source):
            job = stack.enter_context(ReviewJob(model, str(source), tmp_path / "out.csv"))
            job.review.learn()
            page = ReviewPage(job)
            (thread := threading.Thread(target=page.serve)).start()
            stack.callback(thread.join)
            stack.callback(page.stop)
            return page

        yield start


@pytest.fixture
def visit(browser):
    """Open a tab. A script's error, or anything that the security policy blocks, fails the test."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(30_000)
    expect.set_options(timeout=30_000)

    def tab(url):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        page.goto(url)
        expect(page.locator("#card")).to_be_visible()
        return page

    yield tab
    context.close()
    assert not errors


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def search(page, query, *keys):
    page.keyboard.type(query)
    press(page, *keys)


def row(page):
    return int(page.locator("#card").get_attribute("data-row"))


def names(page):
    return page.locator("#options b").all_text_contents()


def checked(folder, column="hazard_checked"):
    cells = read(folder / "out.csv")[column]
    return cells[cells != ""].to_dict()


def test_a_review_by_keyboard_alone(model, titles, serve, visit, tmp_path):
    page, expected = visit(serve(model, titles).url), {}
    assert page.locator("#text").text_content() == read(titles)["title"][row(page)]
    assert page.locator("#fields dd").text_content() == MARKUP
    assert page.locator("#text mark").count() and page.locator("#options .example").count()
    first, expected[row(page)] = row(page), names(page)[1]
    press(page, "2")

    skipped = row(page)
    press(page, "ArrowRight")
    expect(page.locator("#badge")).to_have_text("Random row")
    assert names(page) == sorted(CLASSES["label"])
    assert not page.locator("#text mark, .share, .example, #options .active").count()
    drawn, expected[row(page)] = row(page), "nickel"
    search(page, "munz", "Enter")  # a synonym

    undone = row(page)
    press(page, "1", "ArrowLeft")
    assert row(page) == undone
    expected[undone] = "nickel"
    search(page, "/28.1", "Enter")  # a code

    expected[row(page)] = "new: space dust"
    search(page, "space dust", "Enter")
    assert page.locator("#search").input_value() == "space dust"  # Enter alone adds no class.
    press(page, "ArrowDown", "Enter", "Enter")
    expect(page.locator("#answered")).to_have_text("4")

    press(page, ".")
    page.keyboard.type(read(titles)["title"][first][-30:])
    expect(page.locator("#history-rows li")).to_have_count(1)
    press(page, "Enter")
    assert row(page) == first
    expected[first] = MARKUP
    search(page, "img src", "Enter")
    assert not page.locator("img").count() and page.title().endswith("Shortlist")

    page.locator("#finish").press("Enter")
    expect(page.locator("#message")).to_contain_text("Wrote")
    assert checked(tmp_path) == expected and skipped not in expected
    assert checked(tmp_path, "random_draw") == {drawn: "1"}
    output = read(tmp_path / "out.csv")
    assert output["title"].tolist() == read(titles)["title"].tolist()
    assert output["hazard_pred"].all() and output["hazard_pred"][first] == MARKUP


def test_the_model_learns_and_the_interval_shows_on_a_narrow_screen(model, serve, visit, tmp_path):
    TRAIN[["title"]].to_csv(tmp_path / "new.csv", index=False)
    served = serve(model, tmp_path / "new.csv")
    page = visit(served.url)
    page.set_viewport_size({"width": 360, "height": 700})
    for _ in range(60):
        card = served.review.next()
        served.review.answer(card.row, TRAIN["hazard"][card.row])
    page.reload()
    expect(page.locator("#basis")).to_contain_text("A 95% interval")
    search(page, "img")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#options li").first.click()
    expect(page.locator("#answered")).to_have_text("61")
    expect(page.locator("#learning")).to_have_text("")
    assert not served.review.due


def test_kill_a_reload_and_two_tabs_lose_no_decision(model, titles, visit, tmp_path):
    arguments, expected = [model, titles, "-o", tmp_path / "out.csv"], {}
    with review_command(*arguments) as (process, url):
        one, other = visit(url), visit(url)
        expected[row(one)] = names(one)[0]
        press(one, "1")
        press(other, "2")  # It still shows that row.
        expect(other.locator("#notice")).to_contain_text("Another tab has answered")
        press(other, "ArrowRight")
        expected[row(other)] = names(other)[2]
        press(other, "3")
        one.reload()
        expect(one.locator("#answered")).to_have_text("2")
        expected[row(one)] = "nickel"
        search(one, "nickel", "Enter")
        shown = row(one)
        process.kill()
        process.wait()
        press(one, "1")
        expect(one.locator("#notice")).to_contain_text("The review has stopped")
        assert row(one) == shown
    with review_command(*arguments) as (process, url):
        expect(visit(url).locator("#answered")).to_have_text("3")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert checked(tmp_path) == expected


def test_several_tasks_and_rows_that_are_alike(serve, visit, tmp_path):
    labels = TRAIN[["hazard"]].assign(kind=[f"kind {len(name) % 3}" for name in TRAIN["hazard"]])
    ShortlistClassifier("lexical").fit(TRAIN["title"], labels).save(tmp_path / "model")
    rows = [[f"{title} {end}"] for title in TRAIN["title"][:3] for end in "abcdef"]
    served = serve(tmp_path / "model", write_csv(tmp_path / "new.csv", ["title"], rows))
    page = visit(served.url)
    boxes = [int(box.input_value()) for box in page.locator("#alike input").all()]
    answered, hazard = [row(page), *boxes], names(page)[3]
    press(page, "+", "1", "ArrowLeft", "4")
    expect(page.locator("#options li").first).to_contain_text("goes with your answer")
    press(page, "Enter", "Control+s")
    expect(page.locator("#notice")).to_contain_text("Wrote")
    assert boxes and checked(tmp_path) == dict.fromkeys(answered, hazard)
    assert checked(tmp_path, "kind_checked") == dict.fromkeys(answered, f"kind {len(hazard) % 3}")


def test_several_labels_a_row(serve, visit, tmp_path):
    model = ShortlistClassifier("lexical", multi_label=True).fit(*tagged(100, seed=0))
    model.save(tmp_path / "model")
    source = write_csv(tmp_path / "new.csv", ["text"], [[text] for text in tagged(30, seed=1)[0]])
    served = serve(tmp_path / "model", source)
    page, expected = visit(served.url), {}
    for wanted in (["c001", "c003"], [], ["c002"]):
        expected[row(page)] = wanted
        ticked = page.locator("#options [aria-selected=true] b").all_text_contents()
        press(page, *(str(names(page).index(n) + 1) for n in {*ticked} ^ {*wanted}), "Enter")
    served.job.save()
    cells = checked(tmp_path, "labels_checked")
    assert {row: sorted(json.loads(cell)) for row, cell in cells.items()} == expected


def test_only_this_machines_page_with_the_token_gets_anything(model, titles, serve):
    served = serve(model, titles)
    address, token = served.url.split("/?token=")
    bearer, answer = {"Authorization": f"Bearer {token}"}, {"row": 0, "labels": None}
    with httpx.Client(base_url=address, trust_env=False) as client:
        assert address.startswith("http://127.0.0.1:")
        assert "default-src 'none'" in client.get(served.url).headers["content-security-policy"]
        for headers, status in [
            ({}, 401),
            ({"Authorization": f"Bearer {token[:-1]}"}, 401),
            (bearer | {"Host": "shortlist.test"}, 403),
            (bearer | {"Origin": "http://shortlist.test"}, 403),
            (bearer | {"Origin": "null"}, 403),
        ]:
            paths = ("/", "/review.js", "/api/next", "/api/tasks", "/nothing")
            replies = [client.get(path, headers=headers) for path in paths]
            replies.append(client.post("/api/answer", json=answer, headers=headers))
            assert {(reply.status_code, reply.content) for reply in replies} == {(status, b"")}
        assert not served.review.log.made
        assert client.post("/api/answer", json=answer | {"row": -1}, headers=bearer).is_client_error
        assert client.post("/api/answer", json=answer, headers=bearer).is_success
