from typing import final

@final
class Callee: ...

@final
class Function:
    def __new__(cls, name: str, space: str, n: int) -> Function: ...

def add_note(error: BaseException, note: str) -> None: ...
