from typing_extensions import Self, disjoint_base

@disjoint_base
class History:
    def __new__(cls, n: int, *_: object) -> Self: ...
