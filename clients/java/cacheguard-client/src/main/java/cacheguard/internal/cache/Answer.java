package cacheguard.internal.cache;

import cacheguard.internal.client.Reply;

/** A reply, and the load that it granted, if it did. */
record Answer<V>(Reply reply, Load<V> load) {
    static <V> Answer<V> of(Reply reply) {
        return new Answer<>(reply, null);
    }
}
