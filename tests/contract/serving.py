"""A daemon in this process that lives through a scenario."""

from contextlib import ExitStack

import kmstream as km
from kmstream.daemon import Daemon
from kmstream.daemon.config import load
from tests.contract.kinds import PAGER
from tests.contract.scenarios import STREAMS, Change, Idle, Page, Restart, Sample, Withdrawal
from tests.servers import wait_for

STATES = {"alarm": None, "raise": "raised", "clear": "cleared"}


class Served:
    def __init__(self, scenario, folder, detectors):
        self.state = folder / "state"
        self._scenario, self._detectors, self._rules = scenario, detectors, scenario.rules
        self._running = ExitStack()

    def __enter__(self):
        self._restart()
        return self

    def __exit__(self, *_):
        self._running.close()

    @property
    def monitor(self):
        return self._daemon.monitor

    def send(self, events):
        lines = [line for event in events if (line := self._line(event))]
        for start in range(0, len(lines), 200):
            answer = self._daemon.submit(lines[start : start + 200])
            assert "dropped" not in answer

    def undergo(self, interruption):
        match interruption:
            case Restart(is_kill):
                if is_kill:
                    self._leave_the_files_behind()
                self._restart()
            case Idle():
                self._restart(idle=0.01)
                wait_for(lambda: not self.monitor.streams())
                self._restart()
            case Change(added, removed, altered, rules):
                detectors = self._scenario.detectors | added | altered
                self._detectors = {
                    name: detectors[name] for name in detectors if name not in removed
                }
                self._rules = self._scenario.rules | rules
                if self._scenario.seed % 5 < 2:
                    self._restart()
                else:
                    self._daemon.reconfigure(self._config(), self._detectors)
                wait_for(lambda: not self._daemon.backfilling)

    def _config(self, idle="7d"):
        keys = {"listen": "127.0.0.1:0", "state": str(self.state), "idle": idle}
        keys |= {f"monitor.{key}": rule for key, rule in self._rules.items()}
        return load(None, keys | {"checkpoint_every": "1d"})

    def _restart(self, **keys):
        self._running.close()
        self._daemon = self._running.enter_context(Daemon(self._config(**keys), self._detectors))
        # Or else a change of settings and the end of a backfill each wait a second for the writer.
        writer = self._daemon._writer
        with writer._wake:
            writer._tick = 0.01
            writer._wake.notify()

    def _leave_the_files_behind(self):
        """Goes on in a copy of the running daemon's folder, which is what a kill would leave."""

        def read():
            paths = filter(lambda path: path.is_file(), self.state.rglob("*"))
            try:
                return {path.relative_to(self.state): path.read_bytes() for path in paths}
            except FileNotFoundError:  # a draft has just been renamed
                return None

        files = wait_for(lambda: (first := read()) == read() and first)
        self.state = self.state.with_name(f"{self.state.name}-killed")
        for name, content in files.items():
            (self.state / name).parent.mkdir(exist_ok=True, parents=True)
            (self.state / name).write_bytes(content)

    def _line(self, event):
        match event:
            case Sample(stream):
                value, time = self._scenario.value(event), self._scenario.time(event)
                return {"stream": stream, "value": value, "time": time, "group": STREAMS[stream]}
            case km.Incident(stream, start, end, kind, id):
                incident = {"start": start, "end": end, "kind": kind, "id": id}
                return {"stream": stream, "incident": incident}
            case Withdrawal(stream, id):
                return {"stream": stream, "label": "withdraw", "id": id}
            case Page(stream, at, verb):
                return {"stream": stream, "alarm": PAGER, "at": at, "state": STATES[verb]}
