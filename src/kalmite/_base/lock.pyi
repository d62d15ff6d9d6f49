from typing import final

@final
class Mutex: ...

@final
class Lock: ...
