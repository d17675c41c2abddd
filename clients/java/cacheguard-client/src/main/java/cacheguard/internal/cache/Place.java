package cacheguard.internal.cache;

import cacheguard.internal.client.Client;

/** A key on one server. */
public record Place(Client client, String key) {}
