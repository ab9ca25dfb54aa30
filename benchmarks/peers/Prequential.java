import com.sun.management.OperatingSystemMXBean;
import com.yahoo.labs.samoa.instances.*;
import java.io.*;
import java.lang.management.ManagementFactory;
import java.nio.*;
import java.nio.file.*;
import java.util.*;
import java.util.stream.IntStream;
import moa.classifiers.Classifier;
import moa.core.Globals;
import moa.options.ClassOption;

/** Runs one MOA learner test-then-train. Its settings are system properties, set by moa.py. */
public class Prequential {
    static final int FEATURES = Integer.getInteger("features");
    static final int OUTPUTS = Integer.getInteger("outputs"); // 1 for regression
    static final int BLOCK = Integer.getInteger("block");
    static final int DELAY = Integer.getInteger("delay");
    static final int MEMORY_CHECKS = 10;

    long wallNanos, cpuNanos, memoryGrowth;

    public static void main(String[] arguments) throws Exception {
        InstancesHeader header = createHeader();
        List<Instance> rows = readRows(header);
        double[][] votes = new double[rows.size()][OUTPUTS];
        int warmUp = Math.min(Integer.getInteger("warmUp"), rows.size());
        new Prequential().run(header, rows.subList(0, warmUp), new double[warmUp][OUTPUTS]);
        Prequential measured = new Prequential();
        measured.run(header, rows, votes);
        writeVotes(votes);
        System.out.printf(
                Locale.ROOT,
                "%n{\"cost\": {\"seconds\": %f, \"cpu_seconds\": %f, \"memory_growth\": %d},"
                        + " \"versions\": {\"moa\": \"%s\", \"java\": \"%s\"}}%n",
                measured.wallNanos / 1e9,
                measured.cpuNanos / 1e9,
                measured.memoryGrowth,
                Globals.versionString.strip(),
                System.getProperty("java.version"));
        System.exit(0); // A learner's thread pool would keep the JVM alive.
    }

    void run(InstancesHeader header, List<Instance> rows, double[][] votes) throws Exception {
        long heapBefore = measureLiveHeap();
        Classifier learner = createLearner(header);
        int start = 0, learned = 0;
        for (int check = 1; check <= MEMORY_CHECKS; check++) {
            long wall = System.nanoTime(), cpu = getCpuTime();
            for (; start < (long) rows.size() * check / MEMORY_CHECKS; start += BLOCK) {
                int stop = Math.min(start + BLOCK, rows.size());
                for (int row = start; learned > 0 && row < stop; row++) {
                    double[] raw = learner.getVotesForInstance(rows.get(row));
                    System.arraycopy(raw, 0, votes[row], 0, Math.min(raw.length, OUTPUTS));
                }
                for (; learned < stop - DELAY; learned++) {
                    learner.trainOnInstance(rows.get(learned));
                }
            }
            wallNanos += System.nanoTime() - wall;
            cpuNanos += getCpuTime() - cpu;
            memoryGrowth = Math.max(memoryGrowth, measureLiveHeap() - heapBefore);
        }
    }

    static Classifier createLearner(InstancesHeader header) throws Exception {
        String options = System.getProperty("learner");
        Classifier learner =
                (Classifier) ClassOption.cliStringToObject(options, Classifier.class, null);
        learner.setRandomSeed(Integer.getInteger("seed"));
        learner.prepareForUse();
        learner.setModelContext(header);
        return learner;
    }

    /** The JVM's RSS depends on its garbage collector, so count only reachable objects. */
    static long measureLiveHeap() {
        System.gc();
        return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    }

    static long getCpuTime() {
        return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime();
    }

    static InstancesHeader createHeader() {
        List<Attribute> attributes = new ArrayList<>();
        for (int feature = 0; feature < FEATURES; feature++) {
            attributes.add(new Attribute("x" + feature));
        }
        List<String> classes = IntStream.range(0, OUTPUTS).mapToObj(Integer::toString).toList();
        attributes.add(OUTPUTS == 1 ? new Attribute("target") : new Attribute("class", classes));
        InstancesHeader header = new InstancesHeader(new Instances("stream", attributes, 0));
        header.setClassIndex(FEATURES);
        return header;
    }

    static List<Instance> readRows(InstancesHeader header) throws IOException {
        byte[] bytes = Files.readAllBytes(Path.of(System.getProperty("rows")));
        DoubleBuffer numbers = ByteBuffer.wrap(bytes).asDoubleBuffer();
        List<Instance> rows = new ArrayList<>();
        while (numbers.hasRemaining()) {
            double[] values = new double[FEATURES + 1];
            numbers.get(values);
            Instance row = new DenseInstance(1.0, values);
            row.setDataset(header);
            rows.add(row);
        }
        return rows;
    }

    static void writeVotes(double[][] votes) throws IOException {
        OutputStream file = new FileOutputStream(System.getProperty("votes"));
        try (DataOutputStream out = new DataOutputStream(new BufferedOutputStream(file))) {
            for (double[] row : votes) {
                for (double vote : row) {
                    out.writeDouble(vote);
                }
            }
        }
    }
}
