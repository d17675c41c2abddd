"""What the blocking and the asyncio classes have in common."""
