"""Physics simulators. Nothing here is public."""

__all__: list[str] = []
