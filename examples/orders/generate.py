#!/usr/bin/env python3
"""Writes sample orders, one a line. `generate.py > orders.jsonl` makes the sample beside it.

Every tenth order is sent twice, one line is cut off, and one order makes a plugin trap.
"""

import argparse
import json
import random
from collections.abc import Iterator

CUSTOMERS = ["ada", "bela", "chidi", "dara", "emre"]
PRICES_IN_CENTS = {"tea": 450, "mug": 1200, "kettle": 3999, "filter": 275}


def order(number: int, chance: random.Random) -> dict[str, object]:
    products = chance.sample(sorted(PRICES_IN_CENTS), chance.randint(1, 3))
    return {
        "id": 1000 + number,
        "placed": 1735689600 + 97 * number,
        "customer": {"name": chance.choice(CUSTOMERS), "country": chance.choice(["de", "ng", "tr"])},
        "items": [
            {"product": product, "count": chance.randint(1, 4), "cents": PRICES_IN_CENTS[product]}
            for product in products
        ],
        "coupon": "POISON" if number == 13 else None,
    }


def lines(count: int) -> Iterator[str]:
    chance = random.Random(1)
    for number in range(1, count + 1):
        line = json.dumps(order(number, chance), separators=(",", ":"))
        yield line[:40] if number == 7 else line
        if number % 10 == 0:
            yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=20, help="orders to write (20)")
    for line in lines(parser.parse_args().count):
        print(line)


if __name__ == "__main__":
    main()
