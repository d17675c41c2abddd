"""What reads, writes, gates and locks do. It waits only through a Runtime, blocking or not."""
