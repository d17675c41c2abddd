/** Reads through Redis with the cacheguard module. Start at {@link cacheguard.Cacheguard}. */
package cacheguard;
