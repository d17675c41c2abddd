package cacheguard.internal.cache;

import cacheguard.internal.client.Client;

/** A key on one server. */
record Place(Client client, String key) {}
