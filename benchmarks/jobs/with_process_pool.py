"""The map with the standard library and its defaults. Usage: SIZE=n python with_process_pool.py"""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat


def add(a: int, b: int) -> int:
    return a + b


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(sum(pool.map(add, range(int(os.environ["SIZE"])), repeat(1))))
