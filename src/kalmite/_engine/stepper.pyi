from typing import final

@final
class Stepper: ...
