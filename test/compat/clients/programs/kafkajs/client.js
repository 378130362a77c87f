// @ts-check
// Drives KafkaJS. A setting is a key of its KafkaConfig; a value that starts
// with a brace is JSON.
import { once } from "node:events";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, logLevel } = kafkajs;

const [command, ...args] = process.argv.slice(2);
/** @type {Record<string, string>} */
const options = {};
/** @type {Record<string, unknown>} */
const settings = {};
for (const [name, value] of args.map((arg) => cut(arg, "="))) {
  if (name.startsWith("X.")) {
    settings[name.slice(2)] = value.startsWith("{") ? JSON.parse(value) : value;
  } else {
    options[name] = value;
  }
}
const { topic } = options;
const kafka = new Kafka({
  brokers: options.brokers.split(","),
  logLevel: logLevel.WARN,
  // The default logger writes to standard output, which is for records.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
  ...settings,
});

/** @type {(text: string, separator: string) => [string, string]} */
function cut(text, separator) {
  const at = text.indexOf(separator);
  return [text.slice(0, at), text.slice(at + 1)];
}

/** @type {(line: string) => import("kafkajs").Message} */
function toMessage(line) {
  const [key, value] = cut(line, "\t");
  const headers = options.headers?.split(",").map((header) => cut(header, "=")) ?? [];
  return { key, value, headers: Object.fromEntries(headers) };
}

/** @type {import("kafkajs").EachMessageHandler} */
async function print({ partition, message }) {
  const headers = Object.entries(message.headers ?? {}).map(([name, value]) => `${name}=${value}`);
  const { offset, timestamp, key, value } = message;
  console.log([partition, offset, timestamp, key ?? "NULL", value ?? "NULL", headers.join(",")].join("\t"));
}

/** @type {(groupId: string) => Promise<import("kafkajs").Consumer>} */
async function subscribe(groupId) {
  const consumer = kafka.consumer({ groupId, readUncommitted: options.isolation === "read_uncommitted" });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (!payload.restart) process.exit(1);
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  return consumer;
}

async function produce() {
  const producer = kafka.producer();
  await producer.connect();
  const messages = [];
  for await (const line of createInterface({ input: process.stdin })) {
    messages.push(toMessage(line));
  }
  const compression = options.codec === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

async function consume() {
  const consumer = await subscribe(options.group);
  await consumer.run({ eachMessage: print });
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
}

// KafkaJS reads only as a member of a group, so this makes one of its own.
async function read() {
  const admin = kafka.admin();
  await admin.connect();
  const bounds = await admin.fetchTopicOffsets(topic);
  const starts = options.time
    ? await admin.fetchTopicOffsetsByTimestamp(topic, Number(options.time))
    : bounds.map(({ partition, low }) => ({ partition, offset: low }));
  const groupId = `read-${crypto.randomUUID()}`;
  await admin.setOffsets({ groupId, topic, partitions: starts });
  await admin.disconnect();

  const ends = new Map(bounds.map(({ partition, high }) => [partition, BigInt(high)]));
  /** @type {(partition: number, position: bigint) => void} */
  const reach = (partition, position) => {
    if (position >= (ends.get(partition) ?? 0n)) ends.delete(partition);
  };
  starts.forEach(({ partition, offset }) => reach(partition, BigInt(offset)));
  if (ends.size === 0) return;

  const consumer = await subscribe(groupId);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.END_BATCH_PROCESS, ({ payload }) => {
      reach(payload.partition, BigInt(payload.lastOffset) + 1n);
      if (ends.size === 0) resolve(undefined);
    });
    consumer.run({ eachMessage: print }).catch(reject);
  });
  await consumer.disconnect();
}

async function transact() {
  const producer = kafka.producer({ transactionalId: options.id, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  /** @type {import("kafkajs").Transaction | undefined} */
  let transaction;
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      if (line === "begin") transaction = await producer.transaction();
      else if (!transaction) throw new Error("no transaction has begun");
      else if (line === "commit") await transaction.commit();
      else if (line === "abort") await transaction.abort();
      else await transaction.send({ topic, messages: [toMessage(line)] });
      console.log("ok");
    } catch (error) {
      if (/** @type {{type?: string}} */ (error).type !== "INVALID_PRODUCER_EPOCH") throw error;
      console.log("fenced");
    }
  }
  await producer.disconnect();
}

/** @type {Record<string, () => Promise<void>>} */
const commands = { produce, consume, read, transact };
await commands[command]();
