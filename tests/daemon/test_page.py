"""Whole jobs on the live page, in a browser, on a real daemon."""

import threading
import time
from contextlib import contextmanager

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

import kmstream as km
from kmstream.daemon import Daemon
from kmstream.daemon.sources import Source
from kmstream.monitor import tracker_of
from tests.browser import chromium, errors
from tests.daemon.visitor import Visitor
from tests.export.fleets import MARKUP, START, charts
from tests.servers import Client, wait_for

LOW, HIGH = "Threshold(threshold=3)", "Threshold(threshold=8)"
TIMED = {"monitor__clock": "time", "monitor__max_gap": "5m"}


def samples(stream, peaks, length=1000, start=None):
    """`peaks` are the values that are not 0, by index. From a `start`, there is one a minute."""
    return [
        {"stream": stream, "value": peaks.get(index, 0)}
        | ({"time": start + 60 * index} if start else {})
        for index in range(length)
    ]


def spans(daemon, stream="pump", **which):
    return [
        (incident.start, incident.end) for incident in daemon.monitor.incidents(stream, **which)
    ]


def counts(daemon):
    scores = daemon.monitor.snapshot()[LOW]
    return scores.false_alarms, scores.detections, scores.misses


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    with chromium(program, tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def page(browser):
    errors(browser)
    yield Visitor(browser)
    browser.get("about:blank")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": ""})


@pytest.fixture
def live(configure):
    @contextmanager
    def start(*events, detectors=None, **keys):
        with Daemon(configure(**keys), detectors or charts(3, 8)) as daemon:
            for some in events:
                daemon.submit(some)
            yield daemon

    return start


def test_the_queue_is_worked_through_from_the_keyboard_and_verdicts_last(page, live):
    peaks = {200: 4, 500: 4, 503: 9, 505: 9, 800: 4}
    with live(samples(MARKUP, peaks)) as daemon:
        page.open(f"{daemon.url}/#review")
        page.sees("#item-facts", f"{MARKUP} at sample 800")
        assert page.texts("#queue small")[::2] == ["sample 800", "sample 500", "sample 200"]
        assert page.texts("#queue small")[3] == "5 alarms, 2 of 2 detectors"
        wait_for(lambda: len(page.texts("#queue svg")) == 3)
        assert 4 in page.run("return document.getElementById('plot').data[0].y")

        page.press("f")
        page.sees("#item-facts", "at sample 500")
        page.press("u")
        page.sees("#outcome", "Undone")
        page.sees("#item-facts", "at sample 800")
        assert not tracker_of(daemon.monitor).has_verdicts
        page.press("f")
        page.sees("#item-facts", "at sample 500")

        page.press("r", Keys.ENTER)
        page.sees("#mistake", "Give the onset")
        page.press(Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.ENTER)
        page.sees("#mistake", "Give the end")
        page.press(Keys.UP, Keys.UP, Keys.TAB, "<i>leak", Keys.ENTER)
        page.sees("#item-facts", "at sample 200")
        assert (spans(daemon, MARKUP), counts(daemon)) == ([(498, 507)], (2, 1, 0))
        assert daemon.monitor.snapshot()[LOW].kinds["<i>leak"].mean == 2

        assert page.run("return [window.ran, document.images.length]") == [None, 0]
        fetched = page.run("return performance.getEntriesByType('resource').map((it) => it.name)")
        assert all(url.startswith(daemon.url) for url in fetched)
        assert errors(page.browser) == []

    with live() as daemon, Client(daemon.url) as client:
        page.open(daemon.url)
        page.sees("#scores", "50%")
        assert page.texts("#awaiting") == ["1"]
        assert client.get("/v1/scores").json()["reviewed"] == {LOW: 0.5}
        page.click("Review")
        page.sees("#item-facts", "at sample 200")
        page.click("</script>")
        page.click("Put back in the queue")
        page.sees("#stream-facts", "2 excursions to review")


def test_a_drag_gives_the_onset_and_the_end_in_local_time(page, live, monkeypatch):
    monkeypatch.setenv("KMSTREAM_TOKEN", token := "a-token-for-this-test")
    with live(samples("pump", {400: 9}, start=START), **TIMED) as daemon:
        page.open(daemon.url.replace("//", f"//operator:{token}@") + "/#review")
        page.sees("#item-facts", "pump at 2023-11-15 13:53:20 GMT+9")
        page.sees("#plot", "Time (UTC+09:00)")
        page.drag("2023-11-15 12:50", "2023-11-15 13:10")
        wait_for(lambda: page.value("start").endswith("+09:00"))
        page.press(Keys.ENTER)
        page.sees("#mistake", "holds none of these alarms")

        page.drag("2023-11-15 13:43:20", "2023-11-15 14:13:20")
        wait_for(lambda: "13:4" in page.value("start"))
        page.press(Keys.ENTER)
        page.sees("#queue-title", "Nothing to review")
        ((start, end),) = spans(daemon)
        assert (start - START, end - START) == pytest.approx((390 * 60, 420 * 60), abs=40)
        page.click("Undo")
        page.sees("#item-facts", "pump at")
        assert (spans(daemon), errors(page.browser)) == ([], [])


def test_times_are_clear_where_the_clocks_change(page, live):
    page.browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Europe/Berlin"})
    midnight = 1_698_537_600  # 29 October 2023, UTC; in Berlin 02:00 to 03:00 came twice
    incident = {"start": midnight + 5400.123456, "end": midnight + 6000}
    with live(samples("pump", {}, 300, midnight), **TIMED) as daemon:
        daemon.submit([{"stream": "pump", "incident": incident}])
        page.open(f"{daemon.url}/#stream?name=pump")
        page.click("Correct")
        assert page.value("start") == "2023-10-29 02:30:00.123+01:00"
        for wrong in "2023-11-31 10:00", "2023-03-26 02:30", "soon":
            page.fill(end=wrong + Keys.ENTER)
            page.sees("#mistake", "a time that exists")
        page.fill(end="2023-10-29 04:00" + Keys.ENTER)
        page.sees("#outcome", "Corrected")
        assert spans(daemon) == [(incident["start"], midnight + 3 * 3600)]


def test_looking_never_writes(page, live, folder):
    groups = [{"stream": name, "group": name[:3]} for name in ("pump-7", "pump-70", "fan")]
    noisy, blind = samples("pump-70", {5: 4, 500: 4}), samples("fan", {})
    missed = [{"stream": "fan", "incident": {"start": 10, "end": 20}}]
    with live(groups, samples("pump-7", {5: 4}), noisy, blind, missed) as daemon:
        written = (folder / "head").read_bytes(), daemon.monitor.snapshot().dumps()
        page.open(f"{daemon.url}/#streams?detector={LOW}")
        page.sees("#ranked-streams", "3 streams")
        assert page.rows("#ranked-streams")[0] == ["pump-70", "pum", "2", "0", "2"]
        assert page.rows("#ranked-groups")[0] == ["pum", "2", "1.5", "3", "0", "3"]
        page.find("Most", "label").find_element("tag name", "select").send_keys("m")
        wait_for(lambda: page.rows("#ranked-streams")[0] == ["fan", "fan", "0", "1", "0"])

        page.fill(search="pmup" + Keys.ENTER)
        page.sees("#ranked-streams", "0 streams with")
        page.fill(search="pump-7" + Keys.ENTER)
        page.sees("#stream-facts", "last heard at sample 999")
        assert page.browser.current_url.endswith("#stream?name=pump-7")
        page.drag(100, 300)
        page.press(Keys.ESCAPE, "frj")
        page.open(f"{daemon.url}/#stream?name=pmup")
        page.sees("#stream-facts", "no samples of a stream named 'pmup'")
        assert ((folder / "head").read_bytes(), daemon.monitor.snapshot().dumps()) == written


def test_incidents_are_added_corrected_and_withdrawn_in_a_streams_view(page, live):
    def save(expected, **typed):
        page.fill(**typed)
        page.click("Save incident")
        wait_for(lambda: spans(daemon) == expected)
        wait_for(
            lambda: len(page.rows("#stream-lists")) == len(expected) and not page.value("start")
        )

    with live(samples("pump", {305: 4, 850: 4})) as daemon:
        page.open(f"{daemon.url}/#stream?name=pump&detector={LOW}")
        page.sees("#stream-lists", "no incidents")
        save([(300, 320)], start="300", end="320")
        page.click("Correct")
        save([(298, 320)], start="298")
        page.sees("#stream-lists", "detected after 7 samples")
        save([(298, 320), (500, 600)], start="500", end="600")
        assert (counts(daemon), page.rows("#stream-lists")[0][3]) == ((1, 1, 1), "missed")
        page.click("Correct")
        save([(298, 320), (500, 900)], end="900")
        assert counts(daemon) == (0, 2, 0)
        save(every := [(298, 320), (500, 900), (550, 560)], start="550", end="560")
        assert counts(daemon)[0] == 0  # the outer one goes on

        # By the second click, the next row has moved under the pointer.
        mouse = ActionChains(page.browser, 0).move_to_element(page.find("Withdraw"))
        mouse.click().pause(0.25).click().perform()
        page.waits_for_a_refresh()
        assert spans(daemon) == every[:2]
        page.click("Undo")
        wait_for(lambda: spans(daemon) == every)
        page.sees("#outcome", "Undone")
        page.fill(start="5", end="2000000000")
        page.click("Save incident")
        page.sees("#outcome", "Not saved: index 2000000000 is far beyond")
        assert (spans(daemon), page.value("start")) == (every, "5")


def test_a_shared_incident_is_listed_once_and_is_edited_whole_on_any_of_its_streams(page, live):
    def incidents():
        return [(incident.stream, incident.start) for incident in daemon.monitor.incidents()]

    ticket = {"stream": ["pod-*", "db"], "incident": {"start": 300, "end": 320}}
    with live(
        samples("pod-1", {305: 4}), samples("pod-2", {}), samples("db", {}), [ticket]
    ) as daemon:
        page.open(f"{daemon.url}/#stream?name=pod-2&detector={LOW}")
        page.sees("#stream-lists", "detected after 5 samples")
        page.click("Correct")
        page.fill(start="310")
        page.click("Save incident")
        page.sees("#stream-lists", "missed")
        assert (incidents(), counts(daemon)) == ([(("pod-*", "db"), 310)], (1, 0, 1))
        page.click("Undo")
        page.sees("#stream-lists", "detected after 5 samples")
        page.click("Incidents")
        page.sees("#all-incidents", "pod-*, db")
        assert len(page.rows("#all-incidents")) == 1
        page.click("Withdraw")
        page.sees("#all-incidents", "None is marked")
        page.click("Undo")
        wait_for(lambda: incidents() == [(("pod-*", "db"), 300)])
        assert errors(page.browser) == []


def test_an_ended_streams_alarm_labels_that_stream_and_not_the_next_of_its_name(page, live):
    with live(samples("pump", {500: 9})) as daemon:
        page.open(f"{daemon.url}/#review")
        page.sees("#item-facts", "at sample 500")
        page.press("r")
        page.fill(start="490", end="510")
        mouse = ActionChains(page.browser, 0)
        mouse.click_and_hold(page.find("It is real", "h2")).perform()  # no refresh while it is down
        daemon.submit([{"stream": "pump", "end": True}, *samples("pump", {})])
        page.run("document.getElementById('incident').requestSubmit()")
        page.sees("#outcome", "Not saved")
        mouse.release().perform()
        page.sees("#item-facts", "an ended stream of this name")
        assert 9 in page.run("return document.getElementById('plot').data[0].y")
        page.click("Save incident")
        wait_for(lambda: spans(daemon, which="earlier") == [(490, 510)])
        assert (spans(daemon, which="latest"), counts(daemon)) == ([], (0, 1, 0))


def test_a_refresh_keeps_zoom_focus_scroll_and_the_item_in_hand(page, live):
    def more():
        daemon.submit(samples("pump", {100: 9}, 200))
        page.waits_for_a_refresh()

    focus = "return document.activeElement.textContent"
    incident = [{"stream": "pump", "incident": {"start": 295, "end": 310}}]
    with live(samples("pump", {100: 9, 300: 9, 600: 4}), incident) as daemon:
        page.open(daemon.url)
        page.run("document.querySelector('summary').focus()")
        page.press(Keys.ENTER)
        area = page.browser.find_element("css selector", "#clean .nsewdrag")
        page.run("arguments[0].scrollIntoView({block: 'center'})", area)
        whole = list(page.span("clean"))
        ActionChains(page.browser, 50).drag_and_drop_by_offset(area, 80, 60).perform()
        page.run("document.querySelector('summary').focus({preventScroll: true})")
        state = "return [scrollY, document.querySelector('details').open]"
        before = page.span("clean"), page.run(state), page.run(focus)
        more()
        page.sees("#facts", "1,200 samples")
        assert (page.span("clean"), page.run(state), page.run(focus)) == before
        assert before[0] != whole
        ActionChains(page.browser, 0).double_click(area).perform()
        wait_for(lambda: page.span("clean")[0] < 0)

        page.click("Review")
        page.sees("#item-facts", "at sample 1,100")
        page.press("j")
        page.sees("#item-facts", "at sample 600")
        page.press("+")
        wait_for(lambda: page.span()[0] > 560)
        page.run("document.querySelector('#queue [aria-current]').focus()")
        before = page.span(), page.run(focus)
        more()
        page.sees("#queue li:first-child", "sample 1,300")
        page.sees("#item-facts", "at sample 600")
        assert (page.span(), page.run(focus)) == before


def test_no_incident_drops_off_the_list(page, live):
    names = [f"pump-{number}" for number in range(250)]
    events = [{"stream": name, "value": 0, "incident": {"start": 0, "end": 1}} for name in names]
    with live(events) as daemon:
        page.open(f"{daemon.url}/#incidents")
        for shown in 50, 200:
            wait_for(lambda shown=shown: len(page.rows("#all-incidents")) == shown)
            page.click("Show older")
        wait_for(lambda: sorted(row[0] for row in page.rows("#all-incidents")) == sorted(names))


def test_the_empty_page_says_how_to_send_data_and_then_what_went_astray(page, live):
    with live(**TIMED) as daemon, Client() as client:
        page.open(daemon.url)
        page.sees("#empty", "No samples yet")
        _, url, _, body = page.text("#first-request").split(maxsplit=3)
        assert client.post(url, content=body.strip("'")).status_code == 200
        page.sees("#facts", "1 sample on 1 stream")

        now = time.time()
        daemon.submit([{"stream": "pump-7", "value": 1, "time": now - 100}])
        daemon.submit([{"stream": "pump7", "incident": {"start": now - 9, "end": now - 5}}])
        page.sees("#notices", "Dropped: 1 sample")
        page.sees("#notices", "Waiting for samples")
        page.click("See the incidents")
        page.sees("#all-incidents", "pump7 has had no sample. Is it pump-7?")
        assert errors(page.browser) == []


def test_a_source_that_is_down_or_has_lost_data_is_shown(page, live, free_port, monkeypatch):
    monkeypatch.setattr(Source, "start", lambda source: source.note_gap("for this test", lost=7))
    with live(prometheus__url=f"http://127.0.0.1:{free_port()}", prometheus__query="up") as daemon:
        page.open(daemon.url)
        page.sees("#notices", "The prometheus source is not connected")
        page.sees("#notices", "has had 1 gap, with 7 or more lost. The last was at")


_GO_ON = threading.Event()


def _hanging(x):
    return x and _GO_ON.wait(120) and 0


def test_a_daemon_that_hangs_or_is_gone_does_not_look_live(page, live):
    with live(samples("pump", {}, 5), detectors={"slow": km.Threshold(_hanging, 3)}) as daemon:
        page.open(daemon.url)
        sender = threading.Thread(target=daemon.submit, args=[samples("pump", {0: 1}, 1)])
        sender.start()
        try:
            page.sees("#offline", "stuck: events have waited", 20)
            page.sees("#offline", "This page is as of")
        finally:
            _GO_ON.set()
            sender.join()
        wait_for(lambda: not page.text("#offline"))
    page.sees("#offline", "does not answer", 20)


def test_every_view_fits_a_phone(page, live):
    size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    name = "x" * 256
    incident = [{"stream": name, "incident": {"start": START + 60, "end": START + 600}}]
    with live(samples(name, {5: 9, 100: 9}, 200, START), incident, **TIMED) as daemon:
        for view in "overview", "review", "streams", "incidents", f"stream?name={name}":
            page.open(f"{daemon.url}/#{view}")
            assert page.run("return document.documentElement.scrollWidth") <= 390, view
        assert page.run("return document.getElementById('plot')._fullLayout._size.w") > 250


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("queue?order=oldest", 400),
        ("queue?detector=none", 400),
        ("queue?stream=pump&which=earlier", 400),
        ("streams?detector=none", 400),
        (f"streams?detector={LOW}&offset=-1", 400),
        ("stream?stream=pump&from=nan", 400),
        ("stream?stream=pump&offset=86399.9", 400),
        ("stream?stream=pump&detector=none", 400),
        ("stream?stream=pump&which=earlier", 404),
        ("stream?stream=pump&from=7&to=-1e15", 200),
        ("samples?stream=none&from=0&to=5", 200),
    ],
)
def test_an_odd_address_gets_a_plain_answer(live, path, status):
    with live(samples("pump", {5: 9}, 10)) as daemon, Client(daemon.url) as client:
        answer = client.get(f"/page/{path}")
    assert (answer.status_code, "error" in answer.json()) == (status, status != 200)
    assert "none" not in path or status == 200 or "no detector named 'none'" in answer.text


def test_with_no_kept_samples_it_says_so_and_a_drag_still_marks_a_miss(page, live):
    with live(samples("pump", {}, 20), samples__age=0) as daemon:
        page.open(f"{daemon.url}/#stream?name=pump")
        page.sees("#unkept", "keep no samples")
        page.drag(4.5, 8.5)
        wait_for(lambda: page.value("start"))
        page.press(Keys.ENTER)
        page.sees("#stream-lists", "missed")
        assert spans(daemon) == [(5, 9)]


def test_a_column_is_chosen_and_the_address_keeps_it_with_the_span(page, live):
    events = [{"stream": "pump", "value": {"flow": n % 2, "heat": 50}} for n in range(900)]
    with live(events, detectors={"any": km.Threshold(len, 5)}) as daemon:
        page.open(f"{daemon.url}/#stream?name=pump")
        page.find("Column", "label").find_element("tag name", "select").send_keys("h")
        page.click("Closer")
        wait_for(lambda: page.span()[0] > 290)
        page.open(page.browser.current_url)
        assert page.span() == pytest.approx([300, 600], abs=5)
        assert set(page.run("return document.getElementById('plot').data[0].y")) == {50}


def test_a_verdict_is_an_event_like_any_other(live):
    with live(samples("pump", {5: 9}, 10)) as daemon, Client(daemon.url) as client:
        lines = '{"stream": "pump", "reviewed": [5, 5]}\n{"stream": "pump", "reviewed": [5, 10]}'
        assert "line 2: a verdict cannot reach" in client.post("/v1/events", content=lines).text
        assert client.get("/v1/scores").json()["reviewed"] == {LOW: 0, HIGH: 0}
        daemon.submit([{"stream": "pump", "reviewed": [5, 5]}])
        wait_for(lambda: client.get("/v1/scores").json().get("reviewed") == {LOW: 1, HIGH: 1})


def test_a_silent_sensor_is_named_with_a_link_to_its_stream(live, page):
    events = [
        {"stream": MARKUP, "time": START + 60 * index, "value": {"head": 0, MARKUP: 0}}
        for index in range(100)
    ]
    for event in events[50:]:
        del event["value"][MARKUP]
    detectors = {"high": km.detectors.Column(MARKUP) | km.detectors.Limit(high=3)}
    with live(events, detectors=detectors, **TIMED) as daemon, Client(daemon.url) as client:
        page.open(daemon.url)
        page.sees("#notices", f"The sensor {MARKUP} is silent in the stream {MARKUP}.")
        page.sees("#tables", "Silent sensors")
        page.click("See the stream")
        page.sees("#stream-title", MARKUP)
        assert not page.run("return window.ran")
        assert not errors(page.browser)
        wait_for(lambda: client.get("/healthz").json() == {"status": "ok", "silent_sensors": 1})
        assert client.get("/healthz").status_code == 200
