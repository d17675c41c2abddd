"""Measures the library beside redis-py's own calls, dogpile.cache and cashews."""
