"""Host-side jobs that commands and experiments share. Nothing here is public."""

__all__: list[str] = []
