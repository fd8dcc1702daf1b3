// The reshape job on Node.js and Confluent's client, at least once. It runs until its standard input closes.
//
// Its arguments are the consumer's and the producer's properties as JSON, and then the two topics.

import { promisify } from "node:util";
import kafka from "@confluentinc/kafka-javascript";
import { reshape } from "../guests/reshape-js/reshape.js";

const BATCH = 1000;
const COMMIT_MS = 1000;

const [consumerProperties, producerProperties, source, target] = process.argv.slice(2);
const consumer = new kafka.KafkaConsumer(JSON.parse(consumerProperties));
const producer = new kafka.Producer(JSON.parse(producerProperties));
const consume = promisify(consumer.consume.bind(consumer));
const flush = promisify(producer.flush.bind(producer));
for (const client of [consumer, producer]) await promisify(client.connect.bind(client))({});
consumer.setDefaultConsumeTimeout(100);
consumer.subscribe([source]);

process.stdin.resume();
while (!process.stdin.readableEnded) {
  let hasRead = false;
  for (const commitAt = Date.now() + COMMIT_MS; Date.now() < commitAt; ) {
    for (const { key, value, timestamp, headers } of await consume(BATCH)) {
      hasRead = true;
      const summary = reshape(JSON.parse(value.toString()));
      if (summary) producer.produce(target, null, Buffer.from(JSON.stringify(summary)), key, timestamp, null, headers);
    }
    producer.poll();
  }
  if (hasRead) {
    await flush(60_000);
    consumer.commitSync(null);
  }
}
for (const client of [consumer, producer]) client.disconnect();
