from typing import final

@final
class Tracks: ...
