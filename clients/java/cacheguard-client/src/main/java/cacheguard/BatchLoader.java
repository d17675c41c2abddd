package cacheguard;

import java.util.Map;
import java.util.concurrent.CompletionStage;

/**
 * Runs one query for several keys.
 *
 * @param <R> a map from key to row, or a {@link CompletionStage} of it; a key that it leaves out has no row
 */
@FunctionalInterface
public interface BatchLoader<R> {
    /** Runs the query for these keys, each of which has a context of its own. */
    R load(Map<String, LoadContext> keys) throws Exception;
}
