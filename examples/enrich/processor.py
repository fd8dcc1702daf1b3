from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from headrace import InvalidError, Record, TransientError, http, processor


@dataclass
class Config:
    service: Annotated[str, "The URL of the service that has /users/ID."]


@processor(name="enrich", relationships=["success", "unknown"])
def process(record: Record, config: Config) -> None:
    """Replaces an order's `user` with what the service knows of that user."""
    order = record.json()
    if not isinstance(order, dict) or "user" not in order:
        raise InvalidError("the order has no `user`")

    url = f"{config.service}/users/{quote(str(order['user']), safe='')}"
    try:
        response = http.get(url)
        if response.status == 404:
            record.transfer("unknown")
            return
        response.raise_for_status()
    except TransientError as error:
        # A service that is down is no order's fault. Left to itself, the error would use up this one's attempts.
        record.session.postpone(reason=f"the service is down: {error}")
        return

    record.report_receive(url)
    record.emit_json(order | {"user": response.json()})
