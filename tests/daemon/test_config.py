import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmstream.daemon import Config, Daemon
from kmstream.daemon.config import dotted_keys, load

MANUAL = Path(__file__).parents[2] / "docs" / "daemon.md"


@pytest.fixture
def read(tmp_path):
    def parse(text, **overrides):
        (tmp_path / "k.toml").write_text(text)
        return load(tmp_path / "k.toml", overrides)

    return parse


def test_a_file_of_steps_is_relative_to_the_settings(read, tmp_path):
    specs = read('detectors = "pump.json|Limit:high=4"').detectors
    assert specs == [f"{tmp_path.resolve() / 'pump.json'} | Limit:high=4"]


def test_flags_override_the_file_and_paths_are_relative_to_their_source(read, tmp_path):
    text = 'token_file = "t"\nidle = "2h"\n[monitor]\nclock = "Time"\nmax_gap = "5m"\nhistory = 9'
    config = read(text, **{"monitor.history": "50", "targets.fleet": "true"})
    assert (config.token_file, config.state) == (tmp_path / "t", tmp_path / "kmstream-state")
    assert (config.idle, config.targets.fleet) == (7200, True)
    assert (config.monitor.settings().max_gap, config.monitor.settings().history) == (300, 50)
    assert read('state = "a"', state="b").state == Path.cwd() / "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lisen = 'x'", "unknown key lisen; did you mean listen?"),
        ("window = 5", "did you mean monitor.window?"),
        (
            "[monitor]\nmax_dealy = 5",
            "unknown key monitor.max_dealy; did you mean monitor.max_delay",
        ),
        ("[monitor]\nclock = 'wall'", "monitor: clock must be 'sample' or 'time'"),
        ("[monitor]\nclock = 'time'", "needs max_gap"),
        ("[monitor]\nwindow = '3d'", "monitor: window: '3d' is a length of time"),
        ("listen = '9750'", "listen: expected HOST:PORT"),
        ("idle = 'soon'", "idle: cannot read"),
        ("state = 5", "state: Expected a path"),
        ("[limits]\nstreams = 0", "limits.streams: Expected `int` >= 1"),
        ("[mqtt]\ntopics = 'a'", "mqtt: Object missing required field `url`"),
        ("[mqtt]\nurl = 'mqtt://h'\ntopics = 'a/#/b'", "mqtt: topics:"),
        ("[mqtt]\nurl = 'mqtt://h'\ntopics = 'a'\nca_file = 'c'", "mqtts://"),
        ("[prometheus]\nurl = 'file:///x'\nquery = 'up'", "prometheus: url: expected http://"),
        ("[targets]\nmin_arl = 'long'", "targets: min_arl: cannot read"),
        ("[targets]\ntau = 7", "tau"),
        ("detectors = 'CUSUM'\nexternal = 'CUSUM'", "detectors: two are named 'CUSUM'"),
        ("listen = '0.0.0.0:9750'", "needs a token"),
        ("listen = ", "not TOML"),
        ("a = " + "[" * 5000, "not TOML"),
        ("#" * 2**21, "at most 1,048,576 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_names_its_key(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Daemon(read(text))


@pytest.mark.parametrize(
    "text",
    [
        "token = 'hunter2'",
        "token = hunter2",
        "[mqtt]\nurl = 'mqtt://me:hunter2@h'\ntopics = 'a'",
        "[mqtt]\nurl = 'mqtt://h'\ntopics = 'a'\npassword = 'hunter2'",
        "[kafka]\nservers = 'h'\ntopics = 'a'\noptions = {'sasl.password' = 'hunter2'}",
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(read, text):
    with pytest.raises(ValueError, match=r"secret|not TOML") as caught:
        read(text)
    assert "hunter2" not in str(caught.value)


VALUES = st.one_of(
    st.sampled_from(["nan", "inf", "1e308", "true", "[]", "{}", "[1]", "1979-05-27", "07:32:00"]),
    st.sampled_from(
        ['"time"', '"5m"', '"mqtt://[::1"', '"http://h:99999"', '"1e999"', '"\\u0000"']
    ),
    st.integers().map(str),
    st.text(max_size=6).map(json.dumps),
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(list(dotted_keys(Config))), VALUES, max_size=2))
def test_any_file_gives_a_config_or_a_clear_error(tmp_path_factory, changes):
    base = {"mqtt.url": "'mqtt://h'", "mqtt.topics": "'a'", "kafka.servers": "'h'"}
    base |= {"kafka.topics": "'a'", "prometheus.url": "'http://h'", "prometheus.query": "'up'"}
    path = tmp_path_factory.getbasetemp() / "fuzz.toml"
    path.write_text("\n".join(f"{key} = {value}" for key, value in (base | changes).items()))
    try:
        unit_or_error = load(path).monitor.settings().unit
    except ValueError as error:
        unit_or_error = str(error)
    assert unit_or_error in ("samples", "seconds") or unit_or_error.startswith(str(path))


def test_the_manual_has_every_key_and_its_examples_load(read):
    manual = MANUAL.read_text()
    for key in dotted_keys(Config):
        assert re.search(rf"[`\[\n.]{key.rpartition('.')[2]}([`\].]| =)", manual), key
    for example in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL):
        Daemon(read(example))
