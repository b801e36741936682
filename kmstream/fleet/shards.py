"""Reads snapshots from files and daemons. They are summed only if every shard gave one."""

import json
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kmstream.fleet.split import SplitIncidents
from kmstream.monitor import Snapshot
from kmstream.remote.http import Endpoint, authorization, split_url

MAX_BYTES = 64 * 2**20
MAX_SHARDS = 1024

_ROUTE = "/v1/snapshot"


class ShardReply(NamedTuple):
    snapshot: Snapshot
    recent: Snapshot | None
    origin: Hashable | None  # the same for two names of one shard, where that can be told


class _FileShard:
    def __init__(self, name: str) -> None:
        self.name, self.address = name, Path(name).resolve()

    def read(self) -> ShardReply:
        with Path(self.name).open("rb") as file:
            snapshot = _decode(file.read(MAX_BYTES + 1))
        return ShardReply(snapshot, None, _origin_by_contents(snapshot))


class _UrlShard:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        parts = split_url(url, "http", "https")
        path = parts.path.rstrip("/")
        if not path.endswith((_ROUTE, ".json")):
            path += _ROUTE
        self.name = url
        self.address = f"{parts.scheme}://{parts.netloc.lower()}{path}"
        self._endpoint = Endpoint(self.address, authorization(token), timeout, MAX_BYTES)

    def read(self) -> ShardReply:
        began = time.monotonic()
        snapshot, instance = self._get("", began)
        recent = None
        if snapshot.settings.window and self.address.endswith(_ROUTE):
            recent = self._get("?recent=true", began)[0]
        return ShardReply(snapshot, recent, instance or _origin_by_contents(snapshot))

    def _get(self, query: str, began: float) -> tuple[Snapshot, str | None]:
        status, headers, body = self._endpoint.request(query, began=began)
        if status in (401, 403):
            raise ValueError(f"HTTP {status}: give its token in KMSTREAM_TOKEN or --token-file")
        if status != 200:
            raise ValueError(f"HTTP {status}")
        return _decode(body), headers.get("Kmstream-Instance")


@dataclass(frozen=True)
class Poll:
    """What each shard said, or why it is down, by the shard's name."""

    up: dict[str, ShardReply]
    down: dict[str, str]

    def check(self) -> None:
        """Raises ValueError if the shards that are up do not make one fleet."""
        origins: dict[Hashable, str] = {}
        first = next(iter(self.up), "")
        for name, reply in self.up.items():
            if reply.origin and (other := origins.setdefault(reply.origin, name)) != name:
                raise ValueError(f"{other} and {name} are the same shard, or copies of it")
            try:
                self.up[first].snapshot.require_alike(reply.snapshot)
            except ValueError as error:
                raise ValueError(f"{first} and {name}: {error}") from None

    def total(self) -> tuple[Snapshot, Snapshot | None]:
        """The fleet's snapshot, and its recent one if every shard gave one."""
        self.check()
        if self.down:
            causes = "; ".join(f"{name}: {cause}" for name, cause in self.down.items())
            count = f"{len(self.down)} of {len(self.down) + len(self.up)}"
            raise ValueError(f"no fleet scores, with {count} shards down. {causes}")
        recent = [reply.recent for reply in self.up.values() if reply.recent is not None]
        return (
            Snapshot.total([reply.snapshot for reply in self.up.values()]),
            Snapshot.total(recent) if len(recent) == len(self.up) else None,
        )


class Shards:
    def __init__(self, names: Sequence[str], token: str | None, timeout: float) -> None:
        if len(names) > MAX_SHARDS:
            raise ValueError(f"merge takes at most {MAX_SHARDS:,} shards, not {len(names):,}")
        if not 0 < timeout <= 3600:
            raise ValueError("--timeout must be above 0 and at most 3600 seconds")
        self.split = SplitIncidents("shard")
        self._shards: dict[Hashable, _FileShard | _UrlShard] = {}
        for name in names:
            shard = _UrlShard(name, token, timeout) if "://" in name else _FileShard(name)
            if (other := self._shards.setdefault(shard.address, shard)) is not shard:
                raise ValueError(f"{other.name} and {name} are the same shard")

    def poll(self) -> Poll:
        poll = Poll({}, {})
        with ThreadPoolExecutor(len(self._shards)) as pool:
            reads = {shard.name: pool.submit(shard.read) for shard in self._shards.values()}
        for name, read in reads.items():
            try:
                poll.up[name] = read.result()
            except (OSError, ValueError) as error:
                poll.down[name] = getattr(error, "strerror", None) or str(error)
        if not poll.down:
            self.split.check(reply.snapshot for reply in poll.up.values())
        return poll


def _decode(data: bytes) -> Snapshot:
    if len(data) > MAX_BYTES:
        raise ValueError(f"a snapshot can have at most {MAX_BYTES >> 20} MiB")
    return Snapshot.loads(data.decode(json.detect_encoding(data), "replace"))


def _origin_by_contents(snapshot: Snapshot) -> bytes | None:
    """Two quiet shards can have the same counts by chance. Two that have alarmed hardly can."""
    alarmed = any(scores.false_alarms or scores.detections for scores in snapshot.values())
    return snapshot.dumps() if alarmed else None
