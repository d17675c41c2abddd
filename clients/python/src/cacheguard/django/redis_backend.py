"""django-redis's back end. Only an application that names it needs that package."""

from django_redis.cache import RedisCache

from .backend import CacheguardMixin


class CacheguardRedisCache(CacheguardMixin, RedisCache):  # type: ignore[misc]
    """It has all of django-redis's options and methods."""
