import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import kmstream as km
from kmstream.advice import Questions
from kmstream.export.figures import Signal
from kmstream.export.report import report
from tests.browser import chromium, errors, texts
from tests.export.fleets import MARKUP, START, by_hand, charts, results_of, watched


def html_of(*arguments, **options):
    return report(results_of(*arguments), **options)


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    with chromium(program, tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def visit(browser, tmp_path):
    def load(html):
        (tmp_path / "report.html").write_text(html, "utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield load
    assert errors(browser) == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_threshold_can_be_chosen_for_the_pumps(shared, visit):
    monitor = km.Monitor(km.sweep(km.detectors.PageHinkley(), threshold=[10, 20, 50]))
    signals = []
    for path in sorted((shared / "data/skab/valve1").glob("*.csv")):
        table = pd.read_csv(path, sep=";")
        flips = np.flatnonzero(np.diff(table.anomaly, prepend=0))
        monitor.mark_many(path.name, flips, table.anomaly[flips] > 0)
        flow = table["Volume Flow RateRMS"].to_numpy()
        monitor.update_many(path.name, flow)
        signals.append(Signal(path.name, np.arange(len(flow)), flow, monitor.timeline(path.name)))
    page = visit(html_of(monitor.snapshot(), Questions(min_arl=250), signals=signals))
    assert texts(page, ".verdict strong") == ["Recommended: PageHinkley(threshold=20)"]
    assert texts(page, "#scores .selected td")[0] == "PageHinkley(threshold=20)"
    assert "".join(texts(page, "#tradeoff .textpoint")).split() == [
        "10",
        "20",
        "50",
        "(1",
        "missed)",
    ]

    point = page.find_elements(By.CSS_SELECTOR, "#tradeoff .trace:has(.textpoint) .point")[0]
    ActionChains(page).move_to_element(point).pause(0.3).click().perform()
    assert texts(page, "#scores .selected td")[0] == "PageHinkley(threshold=10)"
    runs = len(monitor.snapshot()["PageHinkley(threshold=10)"].clean)
    assert texts(page, "#clean .textpoint")[0] == str(runs)  # at risk at age 0

    Select(page.find_element(By.ID, "arl-kind")).select_by_visible_text("as far as watched")
    assert texts(page, "#tradeoff .xtitle")[0].startswith("KM-ARL")
    Select(page.find_element(By.ID, "stream")).select_by_index(3)
    drawn = page.execute_script(
        "return document.getElementById('signal').data.find((it) => it.y.length > 500).y"
    )
    assert drawn == signals[3].y.tolist()


def test_names_stay_text_everywhere(visit):
    monitor = by_hand(MARKUP, stream=MARKUP, kind=MARKUP, group=MARKUP)
    signal = Signal(MARKUP, range(3), [1, 2, 3], monitor.timeline(MARKUP), "<b>flow</b>")
    results = results_of(monitor.snapshot(), Questions(min_arl=0.1), worst=True)
    page = visit(report(results, [signal], title=MARKUP))
    assert page.execute_script("return [window.ran, document.images.length]") == [None, 0]
    assert texts(page, "h1") == texts(page, "#stream option") == [MARKUP]
    assert texts(page, ".verdict strong") == [f"Unproven candidate: {MARKUP}"]
    assert f"Group {MARKUP}" in texts(page, "summary")
    assert texts(page, "#signal .ytitle") == ["<b>flow</b>"]
    for figure in "#tradeoff", "#baselines", "#signal":
        assert any(text.endswith("<b>$x$</b> [red]&amp;") for text in texts(page, f"{figure} text"))


def test_thirty_detectors_on_the_time_clock(visit):
    monitor = watched(charts(*np.linspace(2, 4.9, 30)), streams=4, timed=True, window="5h")
    times = START + 60 * np.arange(1000)
    signal = Signal(0, times, np.zeros(1000), monitor.timeline(0))
    page = visit(
        html_of(monitor.snapshot(), Questions("1h"), monitor.snapshot(True), signals=[signal])
    )
    assert len(texts(page, "#scores tr")) == 31
    assert "60 min" in texts(page, "#tradeoff .xtick")
    assert (
        page.execute_script("return document.getElementById('signal').layout.xaxis.range[0]")
        > "2023-11-14 22:00"
    )
    labels = page.find_elements(By.CSS_SELECTOR, "#tradeoff .textpoint text")
    assert len(labels) > 10
    assert_apart(labels)


def assert_apart(labels):
    boxes = [label.rect for label in labels if label.is_displayed()]
    for number, a in enumerate(boxes):
        for b in boxes[:number]:
            assert (
                abs(a["x"] - b["x"]) > min(a["width"], b["width"]) - 3 or abs(a["y"] - b["y"]) > 10
            )


@pytest.mark.parametrize(
    ("make", "figure", "words"),
    [
        (lambda: watched(hazard=0), "baselines", "No labelled change"),
        (lambda: watched(charts(8, 9)), "tradeoff", "detected nothing"),
        (lambda: km.Monitor(charts(3)), "baselines", "Nothing has been counted yet."),
    ],
    ids=["no labels", "no alarms", "no samples"],
)
def test_little_to_show(visit, make, figure, words):
    page = visit(html_of(make().snapshot(), Questions(min_arl=10**6)))
    shown = [
        plot for plot in page.find_elements(By.CLASS_NAME, "js-plotly-plot") if plot.is_displayed()
    ]
    assert shown[0].get_attribute("id") == figure
    assert words in texts(page, "main")[0]
    assert texts(page, ".verdict strong")[0].startswith(("No recommendation", "No fault"))


def test_the_page_says_how_it_was_made_and_what_to_paste_with_no_script():
    snapshot = watched(km.sweep(km.detectors.CUSUM(0, 1), threshold=[2, 5]), settle=7).snapshot()
    html = html_of(snapshot, Questions(min_arl=100), about={"Command": "kmstream <evaluate>"})
    text = unescape(re.sub(r"<(script|style)>.*?</\1>|<[^>]+>", " ", html, flags=re.S))
    for part in "Recommended: CUSUM(threshold=5)", "kmstream <evaluate>", "settle=7", "LB-ARL":
        assert part in text
    assert text.index("mean run until a false alarm") < text.index("Recommended")
    (spec,) = re.findall(r"--detector (\S+)", text)
    (pasted,) = km.Monitor(km.detectors.parse_spec(spec)).snapshot().setups.values()
    assert pasted.fingerprint == snapshot.setups["CUSUM(threshold=5)"].fingerprint


def test_what_to_deploy_follows_the_conclusion_and_keeps_the_clock():
    sweep = km.sweep(km.detectors.Limit(on_delay="1m"), high=[1, 1.5])
    monitor = watched(sweep, timed=True, window="5h")
    html = unescape(html_of(monitor.snapshot(), Questions("1h"), monitor.snapshot(recent=True)))
    assert html.index("About one false") < html.index("What to deploy") < html.index('id="scores"')
    pasted = eval(re.search(r"<code>(km\.Monitor.*?)</code>", html)[1])
    assert (pasted.settings.timed, pasted.settings.max_gap) == (True, monitor.settings.max_gap)


def test_on_a_phone_every_figure_has_room_and_no_labels_collide(visit, browser):
    monitor = watched(charts(*np.linspace(2, 4.9, 30)), streams=4)
    signal = Signal(0, range(1000), np.zeros(1000), monitor.timeline(0))
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page = visit(html_of(monitor.snapshot(), Questions(100), signals=[signal]))
        widths = page.execute_script(
            "return [...document.querySelectorAll('.js-plotly-plot')]"
            ".map((it) => it._fullLayout._size.w)"
        )
        assert len(widths) == 5
        assert min(widths) > 240
        assert page.execute_script("return document.documentElement.scrollWidth") <= 390
        assert_apart(page.find_elements(By.CSS_SELECTOR, "#tradeoff .textpoint text"))
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_on_paper_every_table_is_open_and_fits(visit, browser):
    page = visit(html_of(watched(timed=True, window="5h").snapshot(), Questions("1h", deadline=60)))
    paper = {"width": 700, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", paper)
    try:
        page.execute_script("dispatchEvent(new Event('beforeprint'))")
        boxes = [
            element.rect for element in page.find_elements(By.CSS_SELECTOR, "table, .main-svg")
        ]
        assert all(box["height"] > 20 and box["x"] + box["width"] <= 700 for box in boxes)
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_worst_of_many_streams_can_be_looked_at(visit, tmp_path):
    streams = np.arange(100).repeat(60)
    index = np.tile(np.arange(60), 100)
    values = 9.0 * ((streams == 77) & (index % 4 == 0) | (streams < 90) & (index == 50))
    table = pd.DataFrame({"pump": streams, "flow": values, "leak": index >= 50})
    result = km.evaluate(table, charts(3), value="flow", label="leak", stream="pump")
    result.report(tmp_path / "made.html")
    page = visit((tmp_path / "made.html").read_text("utf-8"))
    assert texts(page, "#undrawn") == ["The menu has 32 of 100 streams, the worst first."]
    assert {"77", *map(str, range(90, 100))} <= {*texts(page, "#stream option")}
    assert len(texts(page, "#streams details:nth-child(2) .drawn")) == 10
    page.find_element(By.CSS_SELECTOR, '#streams [data-stream="93"]').click()
    assert Select(page.find_element(By.ID, "stream")).first_selected_option.text == "93"

    page.find_element(By.CSS_SELECTOR, '#streams [data-stream="77"]').click()
    tick = page.find_elements(By.CSS_SELECTOR, "#signal .xy2 .trace .point")[4]
    ActionChains(page).move_to_element(tick).pause(0.3).perform()
    assert re.fullmatch(r"(false|ignored) at \d+", texts(page, "#signal .hovertext")[0])


def test_the_signal_marks_the_chosen_detectors_alarms_and_misses(visit, tmp_path):
    flow = np.zeros(100)
    flow[[10, 42, 45, 72]] = 3.5, 9, 9, 3.5
    leak = np.isin(np.arange(100) // 10, [4, 7])
    table = pd.DataFrame({"flow": flow, "leak": leak})
    km.evaluate(table, charts(3, 4), value="flow", label="leak", report=tmp_path / "made.html")
    page = visit((tmp_path / "made.html").read_text("utf-8"))
    script = """return document.getElementById("signal").data
        .filter((it) => it.mode === "markers" && !it.yaxis).map((it) => [it.name, it.x, it.y])"""
    for limit, marks in [
        (3, [["false (1)", [10], [3.5]], ["detecting (2)", [42, 72], [9, 3.5]]]),
        (4, [["detecting (1)", [42], [9]], ["missed (1)", [70], [0]]]),
    ]:
        name = f"Threshold(threshold={limit})"
        Select(page.find_element(By.ID, "detector")).select_by_visible_text(name)
        assert page.execute_script(script) == [["ignored (1)", [45], [9]], *marks]
        assert texts(page, "#marked") == [f"Marked on the signal: {name}."]
        assert {words for words, *_ in marks} < {*texts(page, "#signal .legendtext")}


def test_sixty_detectors_share_no_colour_between_sweeps_and_the_dark_theme_is_dark(visit, browser):
    sweep = km.sweep(
        km.detectors.CUSUM(0, 1), slack=np.arange(1, 7) / 5, threshold=np.arange(1, 11) * 1.5
    )
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": dark})
    try:
        page = visit(html_of(watched(sweep, streams=4).snapshot(), Questions(100)))
        paper = page.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")
        assert max(map(int, re.findall(r"\d+", paper)[:3])) < 40
    finally:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    script = """return document.getElementById("tradeoff").data
        .filter((it) => it.showlegend && it.name.startsWith("CUSUM")).map((it) => it.line.color)"""
    colours = page.execute_script(script)
    assert len(set(colours)) == len(colours) == 6
    Select(page.find_element(By.ID, "detector")).select_by_index(59)
    row, box = (
        page.find_element(By.CSS_SELECTOR, f"#scores .{part}").rect
        for part in ("selected", "scroll")
    )
    assert box["y"] < row["y"] < box["y"] + box["height"] < box["y"] + 1000
    assert_apart(page.find_elements(By.CSS_SELECTOR, "#tradeoff .textpoint text"))
