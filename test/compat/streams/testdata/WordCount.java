import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.KeyValueStore;

/** Counts the words of "lines", and joins each line with its record in "authors". Takes BROKERS STATE_DIR. */
public final class WordCount {
    public static void main(String[] args) {
        KafkaStreams streams = new KafkaStreams(topology(), settings(args[0], args[1]));
        streams.setGlobalStateRestoreListener(new RestorePrinter());
        // Replacing the thread would hide an answer that Streams takes for fatal.
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }

    private static Topology topology() {
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> lines = builder.stream("lines");
        lines.flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((id, word) -> word)
            .count(Materialized.<String, Long, KeyValueStore<Bytes, byte[]>>as("totals")
                // Without a cache every step of a count is sent, so a repeated or lost one shows.
                .withCachingDisabled()
                .withLoggingEnabled(Map.of("min.cleanable.dirty.ratio", "0")))
            .toStream()
            .mapValues(count -> count.toString())
            .to("counts");
        lines.join(builder.<String, String>stream("authors"), (line, author) -> author + ": " + line,
                JoinWindows.ofTimeDifferenceAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
            .to("quotes");
        return builder.build();
    }

    private static Properties settings(String brokers, String stateDir) {
        Properties settings = new Properties();
        settings.put("application.id", "wordcount");
        settings.put("bootstrap.servers", brokers);
        settings.put("state.dir", stateDir);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Transactions stay open with records on the broker, for a kill to land in.
        settings.put("commit.interval.ms", "500");
        settings.put("producer.linger.ms", "0");
        settings.put("repartition.purge.interval.ms", "1000");
        settings.put("consumer.session.timeout.ms", "6000");
        settings.put("consumer.heartbeat.interval.ms", "500");
        return settings;
    }

    private static final class RestorePrinter implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition partition, String store, long from, long to) {}

        @Override
        public void onBatchRestored(TopicPartition partition, String store, long offset, long records) {}

        @Override
        public void onRestoreEnd(TopicPartition partition, String store, long records) {
            System.out.println("restored " + store + " " + partition.partition() + " " + records);
        }
    }
}
