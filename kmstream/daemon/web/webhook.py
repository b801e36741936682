from starlette.routing import Route


def routes(sources: object) -> list[Route]:  # OLD API: api.application has the route
    return []
