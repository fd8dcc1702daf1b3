"""The reshaping itself. The CPython loop that the plugin is compared with imports this file too."""

from typing import Any

# Smaller orders are dropped: a tenth of them.
LEAST_AMOUNT = 10_000


def reshape(order: dict[str, Any]) -> dict[str, Any] | None:
    if order["amount"] < LEAST_AMOUNT:
        return None
    return {"id": order["id"], "user": order["user"]["id"], "amount": order["amount"]}
