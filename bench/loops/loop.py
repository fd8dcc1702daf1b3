"""The reshape job on CPython and confluent-kafka, at least once. It runs until its standard input closes.

Its arguments are the consumer's and the producer's properties as JSON, and then the two topics.
"""

import json
import sys
import threading
import time

from confluent_kafka import Consumer, Producer
from reshape import reshape

BATCH = 1000
COMMIT_SECONDS = 1


def main() -> None:
    consumer, producer = Consumer(json.loads(sys.argv[1])), Producer(json.loads(sys.argv[2]))
    source, target = sys.argv[3:]
    consumer.subscribe([source])
    to_json = json.JSONEncoder(separators=(",", ":")).encode
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    while reader.is_alive():
        has_read, commit_at = False, time.monotonic() + COMMIT_SECONDS
        while time.monotonic() < commit_at:
            for message in consumer.consume(BATCH, 0.1):
                has_read = True
                if summary := reshape(json.loads((message.value() or b"").decode())):
                    timestamp, headers = message.timestamp()[1], message.headers()
                    producer.produce(target, to_json(summary), message.key(), timestamp=timestamp, headers=headers)
            producer.poll(0)
        if has_read:
            producer.flush()
            consumer.commit(asynchronous=False)


if __name__ == "__main__":
    main()
