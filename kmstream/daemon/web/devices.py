"""POST /v1/devices/NAME: a device's own JSON, read by the paths in `[devices.NAME]`."""

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kmstream.daemon.config import Config
from kmstream.daemon.intake import devices
from kmstream.daemon.web.ingest import Ingest


def route(config: Config, ingest: Ingest) -> Route:
    readers = devices.readers(config)

    async def post(request: Request) -> Response:
        if (name := request.path_params["name"]) not in readers:
            raise HTTPException(404, f"the settings have no [devices.{name}]")
        reader, stream = readers[name], request.query_params.get("stream", name)
        latest = ingest.writer.folder.state.monitor.position
        response = await ingest.post(
            request, lambda body: msgspec.json.encode(reader.events(body, stream, latest=latest))
        )
        if response.status_code != 200:
            reader.take_back()
        return response

    return Route("/v1/devices/{name}", post, methods=["POST"])
