"""Drives kafka-python. Settings are keyword arguments whose values are text."""

from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from command import Command, input_lines, print_record, run, watch_input


def new_consumer(command: Command) -> KafkaConsumer:
    options = command.renamed(brokers="bootstrap_servers", group="group_id", isolation="isolation_level")
    return KafkaConsumer(auto_offset_reset="earliest", **options, **command.settings)


def poll(consumer: KafkaConsumer) -> None:
    for records in consumer.poll(timeout_ms=100).values():
        for r in records:
            print_record(r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)


def produce(command: Command) -> None:
    options = command.renamed(brokers="bootstrap_servers", codec="compression_type")
    with closing(KafkaProducer(**options, **command.settings)) as producer:
        records = (line.split(b"\t", 1) for line in input_lines())
        sends = [producer.send(command.topic, value, key, command.headers()) for key, value in records]
        for send in sends:
            send.get()


def consume(command: Command) -> None:
    watcher = watch_input()
    with closing(new_consumer(command)) as consumer:
        consumer.subscribe([command.topic])
        while watcher.is_alive():
            poll(consumer)


def read(command: Command) -> None:
    with closing(new_consumer(command)) as consumer:
        partitions = [TopicPartition(command.topic, p) for p in consumer.partitions_for_topic(command.topic)]
        consumer.assign(partitions)
        ends = consumer.end_offsets(partitions)
        if "time" in command.options:
            times = dict.fromkeys(partitions, int(command.options["time"]))
            for partition, found in consumer.offsets_for_times(times).items():
                consumer.seek(partition, found.offset if found else ends[partition])
        else:
            consumer.seek_to_beginning()
        while any(consumer.position(partition) < ends[partition] for partition in partitions):
            poll(consumer)


if __name__ == "__main__":
    run(produce=produce, consume=consume, read=read)
