/** Connections and routing. Nothing here is public API. */
package cacheguard.transport;
