from typing import final

@final
class BankWorkers:
    @property
    def threads(self) -> int | None: ...
    def piece(self, thread: int, start: int, stop: int) -> None: ...
