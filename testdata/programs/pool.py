"""Four workers build a table each, and hold them at the same time."""
import multiprocessing
from multiprocessing.synchronize import Barrier


def build(seed: int, all_built: Barrier) -> None:
    table = {key: str(key * seed) for key in range(300_000)}
    all_built.wait()
    del table


if __name__ == "__main__":
    barrier = multiprocessing.Barrier(4)
    workers = [multiprocessing.Process(target=build, args=(seed, barrier)) for seed in range(1, 5)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))
