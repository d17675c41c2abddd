"""Sends the same traffic to a database through plain GET and SET, then through cacheguard."""
