import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import java.util.UUID;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * Forwards the first message with each Idempotency-Key header, exactly once.
 *
 * <p>It does the least that the job allows: one RocksDB point lookup and one put of a 16-byte key,
 * with no expiry, no payload fingerprint and no stored result.
 */
public final class Deduplicator implements Processor<byte[], byte[], byte[], byte[]> {
    private static final String STORE = "seen";
    private static final byte[] SEEN = {1};

    private ProcessorContext<byte[], byte[]> context;
    private KeyValueStore<Bytes, byte[]> seen;

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        this.context = context;
        seen = context.getStateStore(STORE);
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        byte[] header = record.headers().lastHeader("Idempotency-Key").value();
        UUID id = UUID.fromString(new String(header, StandardCharsets.US_ASCII));
        ByteBuffer key = ByteBuffer.allocate(16);
        key.putLong(id.getMostSignificantBits()).putLong(id.getLeastSignificantBits());
        if (seen.putIfAbsent(Bytes.wrap(key.array()), SEEN) == null) {
            context.forward(record);
        }
    }

    public static void main(String[] args) {
        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("application.id", args[1]);
        config.put("state.dir", args[4]);
        config.put("num.stream.threads", args[5]);
        config.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
        config.put("default.key.serde", Serdes.ByteArraySerde.class);
        config.put("default.value.serde", Serdes.ByteArraySerde.class);
        // Tuned for throughput, with the compression and sizes that the Rust clients use.
        config.put("commit.interval.ms", 1000);
        config.put("consumer.max.poll.records", 10_000);
        config.put("consumer.max.partition.fetch.bytes", 4 << 20);
        config.put("producer.batch.size", 1_000_000);
        config.put("producer.compression.type", "lz4");

        Topology topology = new Topology()
            .addSource("input", args[2])
            .addProcessor("deduplicate", Deduplicator::new, "input")
            .addStateStore(
                Stores.keyValueStoreBuilder(
                    Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray()),
                "deduplicate")
            .addSink("output", args[3], "deduplicate");
        new KafkaStreams(topology, config).start();
    }
}
