from fastnn._core.nn.network import Network

def division(
    network: Network, rows: int, threads: int
) -> tuple[str | None, int, int, list[int], int]: ...
