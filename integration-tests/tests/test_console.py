"""The web console that the binary embeds, driven in Chromium."""

import re
import shutil
from collections.abc import Iterator

import pytest
from confluent_kafka.cimpl import NewTopic
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from harness.fleet import Fleet
from harness.job import Job, script, submit
from harness.kafka import Kafka
from harness.scenario import Scenario
from harness.server import Server, run_cli
from harness.source import Source
from harness.waiting import TIMEOUT_SECONDS, wait_until
from models import event_time
from models.orders import COLUMNS, SPEND, assert_exact, place

# Chromium on its own calls home at start.
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
ADMIN_KEY = "admin:a-secret-for-the-console-tests"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LARGEST_BIGINT = 2**63 - 1


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "the console's tests need chromium on PATH"
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test on an uncaught exception, or on anything that the page's policy blocked."""
    faults: list[str] = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda m: faults.append(m.text) if "Security Policy" in m.text else None)
        yield page
    assert faults == []


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def cells(page: Page, table: str) -> Locator:
    return page.get_by_role("table", name=table).locator("td")


def open_job(page: Page, job: Job) -> None:
    page.goto(job.server.url)
    page.get_by_role("link", name=job.name, exact=True).click()


def open_page(page: Page, server: Server, name: str) -> None:
    page.goto(server.url)
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def run_query(page: Page, sql: str, *parameters: str) -> None:
    page.get_by_label("SQL query").fill(sql)
    for number, value in enumerate(parameters, 1):
        page.get_by_label(f"${number}").fill(value)
    page.get_by_label("SQL query").press("Control+Enter")


def sign_in(page: Page, key: str) -> None:
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_everything_comes_from_the_server(page: Page, server: Server) -> None:
    answers: list[tuple[str, int]] = []
    page.on("response", lambda response: answers.append((response.url, response.status)))
    page.goto(server.url)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert {(url.startswith(server.url), status) for url, status in answers} == {(True, 200)}


def test_the_theme_follows_the_system(page: Page, server: Server) -> None:
    def background_brightness() -> float:
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return sum(map(int, re.findall(r"\d+", colour))) / 3 / 255

    page.goto(server.url)
    page.emulate_media(color_scheme="light")
    assert background_brightness() > 0.8
    page.emulate_media(color_scheme="dark")
    assert background_brightness() < 0.2


def test_a_key_is_asked_for_and_kept_for_the_tab(page: Page, unstarted_server: Server) -> None:
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = ADMIN_KEY
    unstarted_server.start()
    page.goto(unstarted_server.url)
    sign_in(page, "admin:wrong")
    expect(page.get_by_role("alert")).to_have_text("The server refused that key.")
    sign_in(page, ADMIN_KEY)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    button(page, "Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_reader_sees_its_view_and_cannot_pause(
    page: Page, unstarted_server: Server, kafka: Kafka, orders: Source
) -> None:
    config = unstarted_server.data_dir.with_name("thawline.toml")
    config.touch()
    made = run_cli(
        "key", "create", "agent", "--role", "reader", "--allow", "shop.spend", "--config", config
    )
    unstarted_server.arguments += ["--config", str(config)]
    unstarted_server.environment["THAWLINE_ADMIN_KEY"] = ADMIN_KEY
    unstarted_server.start()
    Scenario(kafka, orders.lake, unstarted_server).live(SPEND, orders)
    page.goto(unstarted_server.url)
    sign_in(page, made.stdout.strip())
    page.get_by_role("link", name="shop", exact=True).click()
    expect(cells(page, "Columns of spend").first).to_have_text("customer")
    button(page, "Pause").click()
    expect(page.get_by_role("alert")).to_contain_text("forbidden")
    expect(page.get_by_role("heading", level=2)).to_have_text(["Throughput", "Views"])


def test_partitions_show_lake_seam_and_live_position(page: Page, scenario: Scenario) -> None:
    orders = scenario.source("orders", COLUMNS, partitions=2)
    place(orders, 30, partition=0)
    place(orders, 10, partition=1)
    orders.archive()
    open_job(page, scenario.live(SPEND, orders))
    place(orders, 10, partition=0)
    expect(cells(page, "Partitions of orders")).to_have_text(
        ["0", "", "30", "40", "40", "0", "1", "", "10", "10", "10", "0"]
    )
    bar = page.get_by_role("img", name="Below offset 30 from the lake, 10 applied live, 0 behind")
    history, applied = (
        bar.locator(part).evaluate("part => part.offsetWidth") for part in (".history", ".applied")
    )
    assert history / applied == pytest.approx(3, rel=0.05)


def test_watermarks_outliers_and_late_rows_are_shown(page: Page, scenario: Scenario) -> None:
    events = scenario.source("events", event_time.COLUMNS, partitions=2)
    counts = """CREATE MATERIALIZED VIEW counts AS SELECT COUNT(*) AS n FROM events
    GROUP BY TUMBLE(ts, INTERVAL '10' SECOND);"""
    open_job(page, scenario.live(counts, events))
    sources = page.get_by_role("region", name="Sources")
    expect(sources).to_contain_text("none yet")

    wrong = event_time.event(30 * 86_400_000)
    wrong.timestamp_ms = event_time.START_MS
    events.topic.produce(
        [event_time.event(0), wrong, event_time.event(1), event_time.event(8000, 1)]
    )
    expect(sources).to_contain_text("Watermark2025-03-01 10:00:05.000Held back bypartition 1")
    expect(sources).to_contain_text("Offset 1 of partition 0 put the watermark 30 days ahead")
    expect(cells(page, "Partitions of events").nth(6)).to_have_text("2025-03-31 09:59:57.000")
    page.get_by_role("button", name="1 late").click()
    expect(page.get_by_role("group", name="Chosen operator")).to_contain_text("Late rows1")


def test_throughput_is_sampled(page: Page, scenario: Scenario, orders: Source) -> None:
    open_job(page, scenario.live(SPEND, orders))
    throughput = page.get_by_role("region", name="Throughput")
    expect(throughput.locator("figcaption")).to_have_text("0 records a second")
    place(orders, 500)
    expect(throughput.get_by_role("img")).to_have_accessible_name(re.compile("at most [1-9]"))


def test_a_paused_job_falls_behind(page: Page, scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    job.pause()
    open_job(page, job)
    place(orders, 7)
    expect(page.get_by_text("7 records behind", exact=True)).to_be_visible()
    expect(page.get_by_role("img", name="7 behind").locator(".behind")).to_be_visible()


def test_the_plan_shows_state_and_hot_keys_by_keyboard(
    page: Page, scenario: Scenario, orders: Source
) -> None:
    job = scenario.live(SPEND, orders)
    orders.produce({"id": n, "customer": 77 if n > 2 else n, "cents": 1} for n in range(200))
    open_job(page, job)
    aggregate = page.get_by_role("button", name=re.compile("^aggregate"))
    expect(aggregate).to_contain_text(re.compile(r"4 rows · \d"))
    aggregate.press("Enter")
    details = page.get_by_role("group", name="Chosen operator")
    expect(details).to_contain_text("one accumulator per key")
    expect(details).to_contain_text("(77)")
    orders.produce([{"id": 200, "customer": 78, "cents": 1}])
    expect(aggregate).to_contain_text("5 rows")
    expect(aggregate).to_be_focused()


def test_pause_resume_and_delete(page: Page, scenario: Scenario, orders: Source) -> None:
    job = scenario.live(SPEND, orders)
    open_job(page, job)
    button(page, "Pause").press("Enter")
    expect(page.get_by_role("status")).to_have_text("paused")
    assert job.status()["state"] == "paused"
    expect(button(page, "Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("live")
    button(page, "Delete").click()
    page.keyboard.press("Escape")
    button(page, "Delete").click()
    assert job.status()["state"] == "live"
    button(page, "Delete job").click()
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    job.server.client.get(job.path).error(404, "not_found")


def test_a_failed_job_shows_its_error_and_warnings(
    page: Page, scenario: Scenario, orders: Source
) -> None:
    orders.options["scan.parallelism"] = "4"
    orders.produce([b"not json"])
    job = scenario.submit(SPEND, orders)
    error = job.wait_for_failure("bad_record")
    open_job(page, job)
    expect(page.get_by_role("status")).to_have_text("failed")
    expect(page.get_by_role("alert")).to_contain_text(error["message"])
    expect(page.get_by_role("alert")).to_contain_text(error["hint"])
    (warning,) = job.status()["warnings"]
    expect(page.get_by_text(warning)).to_be_visible()


def test_a_lost_server_is_reported(page: Page, server: Server) -> None:
    page.goto(server.url)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    server.listen = server.url.removeprefix("http://")
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("the server does not answer")
    server.start()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_values_keep_their_digits_and_stay_text(page: Page, scenario: Scenario) -> None:
    notes = scenario.source("notes", "id BIGINT, note STRING, ids ARRAY<BIGINT>")
    notes.produce(
        [
            {"id": LARGEST_BIGINT, "note": MARKUP, "ids": [LARGEST_BIGINT - 2, None]},
            {"id": LARGEST_BIGINT - 1, "note": None, "ids": []},
        ]
    )
    view = f"CREATE MATERIALIZED VIEW kept COMMENT '{MARKUP}' AS SELECT * FROM notes;"
    job = scenario.live(view, notes)
    job.catch_up("kept")
    open_job(page, job)
    expect(page.get_by_role("region", name="Views")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Query kept").click()
    button(page, "Run").click()
    expect(page.get_by_role("status")).to_have_text("2 rows")
    run_query(page, "SELECT * FROM shop.kept WHERE id = $1", str(LARGEST_BIGINT - 1))
    expect(cells(page, "Result")).to_have_text([str(LARGEST_BIGINT - 1), "NULL", "[]"])
    run_query(page, "SELECT * FROM shop.kept WHERE note = $1 -- not $2", MARKUP)
    expect(cells(page, "Result")).to_have_text(
        [str(LARGEST_BIGINT), MARKUP, f"[{LARGEST_BIGINT - 2}, null]"]
    )


def test_a_cut_result_says_so_and_goes_on(page: Page, scenario: Scenario, orders: Source) -> None:
    place(orders, 30, customers=30)
    scenario.live(SPEND, orders).catch_up("spend")
    open_page(page, scenario.server, "Query")
    run_query(page, "SELECT customer FROM shop.spend ORDER BY customer")
    expect(cells(page, "Result")).to_have_text([str(n) for n in range(25)])
    expect(page.get_by_text("Truncated")).to_be_visible()
    page.get_by_label("SQL query").fill("an edit does not change what is being paged")
    button(page, "Next page").click()
    expect(cells(page, "Result")).to_have_text([str(n) for n in range(25, 30)])
    expect(page.get_by_text("Truncated")).to_have_count(0)
    expect(button(page, "Next page")).to_have_count(0)


def test_a_script_is_corrected_explained_and_submitted(
    page: Page, server: Server, orders: Source
) -> None:
    place(orders, 10)
    # The emoji is one column to the server and two UTF-16 units to the browser.
    mistaken = script(SPEND.replace("SUM(cents)", "/* 🧊🧊 */ SUM(cnts)"), orders)
    error = server.client.explain(mistaken).error(400, "invalid_sql")
    open_page(page, server, "Submit")
    page.get_by_label("Job name").fill("shop")
    page.get_by_label("SQL script").fill(mistaken)
    button(page, "Submit job").click()
    place_and_message = f"Line {error['line']}, column {error['column']}: {error['message']}"
    expect(page.get_by_role("alert")).to_contain_text(place_and_message)
    expect(page.locator(".editor mark")).to_have_text("cnts")

    page.keyboard.press("ArrowRight")
    page.keyboard.type("e")
    expect(page.locator(".editor mark")).to_have_count(0)
    button(page, "Explain").click()
    aggregate = page.get_by_role("button", name=re.compile("^aggregate"))
    expect(aggregate).to_contain_text("grows without bound")
    assert server.client.get("/v1/jobs").json()["jobs"] == []

    button(page, "Submit job").click()
    expect(page.get_by_role("status")).to_have_text("live")
    assert_exact(Job(server, "shop", [orders]))


def test_a_changed_script_takes_over(page: Page, scenario: Scenario, orders: Source) -> None:
    place(orders, 10)
    job = scenario.live("CREATE MATERIALIZED VIEW kept AS SELECT * FROM orders;", orders)
    open_page(page, scenario.server, "Submit")
    page.get_by_label("Job name").fill("shop")
    page.get_by_label("SQL script").fill(script(SPEND, orders))
    button(page, "Change job").click()
    expect(page.get_by_role("button", name=re.compile("^aggregate"))).to_be_visible()
    expect(page.get_by_role("link", name="Query spend")).to_be_visible()
    expect(page.get_by_role("region", name="Changed script")).to_have_count(0)
    assert_exact(job)


def test_a_failed_change_is_shown_and_retried(
    page: Page, scenario: Scenario, orders: Source
) -> None:
    job = scenario.live(SPEND, orders)
    open_job(page, job)
    orders.options["topic"] = absent = f"{orders.topic.name}-later"
    scenario.server.client.submit("shop", script(SPEND, orders)).json()
    change = page.get_by_role("region", name="Changed script")
    expect(change.get_by_text("failed", exact=True)).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text(absent)
    expect(page.get_by_role("status")).to_have_text("live")
    scenario.kafka.admin.create_topics([NewTopic(absent, 1)])[absent].result()
    button(page, "Retry").click()
    expect(change).to_have_count(0)
    expect(page.get_by_role("region", name="Sources")).to_contain_text(absent)


def test_a_checkpoint_is_taken_and_the_owner_shown(
    page: Page, fleet: Fleet, orders: Source
) -> None:
    job = submit(fleet.start(), SPEND, orders)
    open_job(page, job)
    expect(page.get_by_text("this replica", exact=True)).to_be_visible()
    first = wait_until(lambda: job.status()["checkpoint"], "the first checkpoint")["number"]
    place(orders, 10)
    job.catch_up("spend")
    button(page, "Checkpoint").click()
    expect(page.get_by_text(f"#{first + 1} ·")).to_be_visible()
    assert len(fleet.manifests()) == 2

    replicas = [job, fleet.join(job)]
    other = wait_until(lambda: [r for r in replicas if not r.status()["is_owner"]], "one owner")
    open_job(page, other[0])
    expect(page.get_by_text("another replica", exact=True)).to_be_visible()


def test_a_checkpoint_needs_a_store(page: Page, scenario: Scenario, orders: Source) -> None:
    open_job(page, scenario.live(SPEND, orders))
    button(page, "Checkpoint").click()
    expect(page.get_by_role("alert")).to_contain_text("conflict")
