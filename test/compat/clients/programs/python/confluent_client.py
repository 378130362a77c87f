"""Drives confluent-kafka, and through it a current librdkafka."""

from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from command import Command, input_lines, print_record, run, watch_input


def new_producer(command: Command) -> Producer:
    options = command.renamed(brokers="bootstrap.servers", codec="compression.type", id="transactional.id")
    return Producer(options | command.settings)


def new_consumer(command: Command, extra: dict[str, str]) -> Consumer:
    options = command.renamed(brokers="bootstrap.servers", group="group.id", isolation="isolation.level")
    return Consumer({"auto.offset.reset": "earliest"} | extra | options | command.settings)


def check(error: KafkaError | None, _message: Message) -> None:
    if error:
        raise KafkaException(error)


def send(command: Command, producer: Producer, line: bytes) -> None:
    key, value = line.split(b"\t", 1)
    producer.produce(command.topic, value, key, headers=command.headers(), on_delivery=check)


def show(message: Message) -> None:
    check(message.error(), message)
    _, timestamp = message.timestamp()
    headers = message.headers() or []
    print_record(message.partition(), message.offset(), timestamp, message.key(), message.value(), headers)


def produce(command: Command) -> None:
    producer = new_producer(command)
    for line in input_lines():
        send(command, producer, line)
    producer.flush()


def consume(command: Command) -> None:
    watcher = watch_input()
    with closing(new_consumer(command, {})) as consumer:
        consumer.subscribe([command.topic])
        while watcher.is_alive():
            if (message := consumer.poll(0.1)) is not None:
                show(message)


def read(command: Command) -> None:
    # The library insists on a group id, but assign() joins no group.
    extra = {"group.id": "unused", "enable.auto.commit": "false", "enable.partition.eof": "true"}
    with closing(new_consumer(command, extra)) as consumer:
        unfinished = set(consumer.list_topics(command.topic).topics[command.topic].partitions)
        position = int(command.options.get("time", OFFSET_BEGINNING))
        starts = [TopicPartition(command.topic, partition, position) for partition in unfinished]
        consumer.assign(consumer.offsets_for_times(starts) if "time" in command.options else starts)
        while unfinished:
            message = consumer.poll()
            if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(message.partition())
            else:
                show(message)


def transact(command: Command) -> None:
    producer = new_producer(command)
    producer.init_transactions()
    steps = {
        b"begin": producer.begin_transaction,
        b"commit": producer.commit_transaction,
        b"abort": producer.abort_transaction,
    }
    for line in input_lines():
        try:
            if line in steps:
                steps[line]()
            else:
                send(command, producer, line)
                producer.flush()
            print("ok", flush=True)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._FENCED:
                raise
            print("fenced", flush=True)


if __name__ == "__main__":
    run(produce=produce, consume=consume, read=read, transact=transact)
