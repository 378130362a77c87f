import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;

/** Drives kafka-clients. It compiles against both 1.0 and 4.x, each with its own Poll. */
public final class JavaClient {
    public static void main(String[] args) throws Exception {
        Command command = new Command(args);
        switch (command.name) {
            case "produce" -> produce(command);
            case "consume" -> consume(command);
            case "read" -> read(command, new KafkaConsumer<>(command.consumerConfig()));
            case "transact" -> transact(command);
            default -> throw new IllegalArgumentException("unknown command " + command.name);
        }
    }

    private static void produce(Command command) throws Exception {
        try (Producer<String, String> producer = new KafkaProducer<>(command.producerConfig())) {
            List<Future<?>> sends = new ArrayList<>();
            for (String line : Command.input()) {
                sends.add(producer.send(command.record(line)));
            }
            for (Future<?> send : sends) {
                send.get();
            }
        }
    }

    private static void consume(Command command) {
        Future<Void> stop = Command.endOfInput();
        try (Consumer<String, String> consumer = new KafkaConsumer<>(command.consumerConfig())) {
            consumer.subscribe(List.of(command.topic));
            while (!stop.isDone()) {
                Poll.briefly(consumer).forEach(Command::print);
            }
        }
    }

    /** Prints the topic up to its end, and closes the consumer. */
    static void read(Command command, Consumer<String, String> consumer) {
        try (consumer) {
            List<TopicPartition> partitions = consumer.partitionsFor(command.topic).stream()
                    .map(info -> new TopicPartition(info.topic(), info.partition()))
                    .toList();
            consumer.assign(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            if (command.options.containsKey("time")) {
                Map<TopicPartition, Long> times = new HashMap<>();
                partitions.forEach(partition -> times.put(partition, Long.valueOf(command.options.get("time"))));
                consumer.offsetsForTimes(times).forEach((partition, found) ->
                        consumer.seek(partition, found == null ? ends.get(partition) : found.offset()));
            } else {
                consumer.seekToBeginning(partitions);
            }
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                Poll.briefly(consumer).forEach(Command::print);
            }
        }
    }

    private static void transact(Command command) throws Exception {
        try (Producer<String, String> producer = new KafkaProducer<>(command.producerConfig())) {
            producer.initTransactions();
            for (String line : Command.input()) {
                try {
                    switch (line) {
                        case "begin" -> producer.beginTransaction();
                        case "commit" -> producer.commitTransaction();
                        case "abort" -> producer.abortTransaction();
                        default -> producer.send(command.record(line)).get();
                    }
                    Command.print("ok");
                } catch (ProducerFencedException e) {
                    Command.print("fenced");
                }
            }
        }
    }
}
