from typing import final

@final
class FilterBatch: ...
