WIDTHS: dict[str, int]
available: tuple[str, ...]
chosen: str
