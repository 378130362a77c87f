import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The command line, input and output that all client programs share. */
final class Command {
    private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
    private static final BufferedReader IN = new BufferedReader(new InputStreamReader(System.in, UTF_8));

    final String name;
    final String topic;
    final Map<String, String> options = new HashMap<>();
    private final Map<String, String> settings = new HashMap<>();

    Command(String[] args) {
        name = args[0];
        for (int i = 1; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            if (pair[0].startsWith("X.")) {
                settings.put(pair[0].substring(2), pair[1]);
            } else {
                options.put(pair[0], pair[1]);
            }
        }
        topic = options.get("topic");
    }

    Map<String, Object> producerConfig() {
        Map<String, Object> config = config(Map.of("codec", "compression.type", "id", "transactional.id"));
        config.put("key.serializer", StringSerializer.class);
        config.put("value.serializer", StringSerializer.class);
        return config;
    }

    Map<String, Object> consumerConfig() {
        Map<String, Object> config = config(Map.of("group", "group.id", "isolation", "isolation.level"));
        config.put("key.deserializer", StringDeserializer.class);
        config.put("value.deserializer", StringDeserializer.class);
        config.put("auto.offset.reset", "earliest");
        if (!options.containsKey("group")) {
            config.put("enable.auto.commit", false);
        }
        return config;
    }

    private Map<String, Object> config(Map<String, String> propertyOfOption) {
        Map<String, Object> config = new HashMap<>(settings);
        config.put("bootstrap.servers", options.get("brokers"));
        propertyOfOption.forEach((option, property) -> {
            if (options.containsKey(option)) {
                config.put(property, options.get(option));
            }
        });
        return config;
    }

    /** Turns a line of input into a record that carries the command's headers. */
    ProducerRecord<String, String> record(String line) {
        String[] fields = line.split("\t", 2);
        ProducerRecord<String, String> record = new ProducerRecord<>(topic, fields[0], fields[1]);
        if (options.containsKey("headers")) {
            for (String header : options.get("headers").split(",")) {
                String[] pair = header.split("=", 2);
                record.headers().add(pair[0], pair[1].getBytes(UTF_8));
            }
        }
        return record;
    }

    static Iterable<String> input() {
        return IN.lines()::iterator;
    }

    static CompletableFuture<Void> endOfInput() {
        return CompletableFuture.runAsync(() -> IN.lines().forEach(line -> {}));
    }

    static void print(String line) {
        OUT.println(line);
    }

    static void print(ConsumerRecord<String, String> record) {
        StringJoiner headers = new StringJoiner(",");
        for (Header header : record.headers()) {
            headers.add(header.key() + "=" + new String(header.value(), UTF_8));
        }
        print(record.partition() + "\t" + record.offset() + "\t" + record.timestamp() + "\t"
                + orNull(record.key()) + "\t" + orNull(record.value()) + "\t" + headers);
    }

    private static String orNull(String text) {
        return text == null ? "NULL" : text;
    }
}
