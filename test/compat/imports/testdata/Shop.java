import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Two applications in one JVM: the group "billing" prints what it reads of "sales", and Kafka Streams counts the same
 * records by value into "counts". Takes BROKERS STATE_DIR, and stops cleanly on SIGTERM.
 */
public final class Shop {
    public static void main(String[] args) {
        KafkaStreams streams = counter(args[0], args[1]);
        AtomicBoolean stopping = new AtomicBoolean();
        Thread main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping.set(true);
            streams.close();
            try {
                main.join();
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
        }));
        streams.start();

        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", "billing");
        settings.put("auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("sales"));
            while (!stopping.get()) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println("billed " + record.key()));
            }
        }
    }

    private static KafkaStreams counter(String brokers, String stateDir) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("sales")
            .groupBy((sale, product) -> product)
            // The store is in memory, so every start restores it from its changelog. Without a cache every step of a
            // count is sent, so a repeated or lost one shows.
            .count(Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("totals")).withCachingDisabled())
            .toStream()
            .mapValues(count -> count.toString())
            .to("counts");
        Properties settings = new Properties();
        settings.put("application.id", "counter");
        settings.put("bootstrap.servers", brokers);
        settings.put("state.dir", stateDir);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("repartition.purge.interval.ms", "100");
        settings.put("producer.transaction.timeout.ms", "120000");
        return new KafkaStreams(builder.build(), settings);
    }
}
