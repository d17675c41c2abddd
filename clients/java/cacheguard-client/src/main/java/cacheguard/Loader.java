package cacheguard;

import java.util.concurrent.CompletionStage;

/**
 * Runs the query for one key. Whatever it throws reaches the caller as it is, even a checked exception.
 *
 * @param <R> the row, or a {@link CompletionStage} of it; null is "no such row"
 */
@FunctionalInterface
public interface Loader<R> {
    /** Runs the query. */
    R load(LoadContext context) throws Exception;
}
