from typing_extensions import Self, disjoint_base

@disjoint_base
class Opening:
    def __new__(cls, n: int, *_: object) -> Self: ...
