"""Tables, figures and progress bars for the commands and experiments. Nothing here is public."""

__all__: list[str] = []
