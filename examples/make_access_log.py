"""Writes a made-up access log: readers, one scraper and one password guesser.

python examples/make_access_log.py > examples/access.log
"""

import heapq
import random
from collections.abc import Iterator
from datetime import UTC, datetime

START = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
Hit = tuple[float, str, str, int]


def reader(chance: random.Random, address: str, time: float) -> Iterator[Hit]:
    for _ in range(min(round(chance.paretovariate(1.4)), 12)):
        yield time, address, f"GET /posts/{chance.randrange(200)}", 200
        for image in range(chance.randrange(5)):
            yield time + 0.5, address, f"GET /img/{image}.png", 200
        time += chance.uniform(3, 40)


def hour(chance: random.Random, start: float, readers: int, addresses: int) -> Iterator[Hit]:
    visits = []
    for _ in range(readers):
        number = chance.randrange(addresses)
        # 198.18.0.0/15 is set aside for tests.
        address = f"198.{18 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"
        visits.append(reader(chance, address, start + chance.triangular(0, 3300)))
    scraper = ((start + 1300 + n / 2, "203.0.113.50", f"GET /posts/{n}", 200) for n in range(200))
    guesser = ((start + 2500 + n * 1.5, "192.0.2.66", "POST /login", 401) for n in range(60))
    return heapq.merge(*visits, scraper, guesser)


def lines(hours: int, readers: int, addresses: int) -> Iterator[str]:
    chance = random.Random(1)
    for number in range(hours):
        for time, address, request, status in hour(
            chance, START + 3600 * number, readers, addresses
        ):
            stamp = datetime.fromtimestamp(time, UTC).strftime("%d/%b/%Y:%H:%M:%S %z")
            yield f'{address} - - [{stamp}] "{request} HTTP/1.1" {status} 512 "-" "Mozilla/5.0"\n'


if __name__ == "__main__":
    print(*lines(hours=1, readers=120, addresses=5000), sep="", end="")
