from contextvars import ContextVar

OPENMP: bool
kept_threads: ContextVar[int]

def max_threads() -> int: ...
def measure_only(threads: int) -> None: ...
