import java.util.ArrayList;
import java.util.List;

// Keeps 150 MiB alive, so it fails if the JVM's heap is smaller.
public class Keep {
    public static void main(String[] arguments) {
        List<long[]> blocks = new ArrayList<>();
        while (blocks.size() < 1200) blocks.add(new long[16 * 1024]);
    }
}
