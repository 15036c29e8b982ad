"""redis-py, and Django's cache on top of it. Old and new releases of both must pass."""

import threading
import unittest

import django
import redis
from django.conf import settings
from django.core.cache import CacheHandler
from harness import PATIENCE, ServerTest, wait_until
from redis.backoff import ConstantBackoff
from redis.retry import Retry

settings.configure()


class ClientTest(ServerTest):
    def connect(self, **options):
        client = redis.Redis(
            host="127.0.0.1",
            port=self.server.port,
            socket_timeout=PATIENCE,
            retry=Retry(ConstantBackoff(0.01), 3),
            retry_on_error=[redis.ConnectionError],
            **options,
        )
        self.addCleanup(client.connection_pool.disconnect)
        return client


class RedisPyTest(ClientTest):
    def test_a_named_client_keeps_its_database_and_data_across_a_kill(self):
        client = self.connect(db=3, client_name="shop")
        client.set("page", b"\x00\xff", ex=1000)
        client.hset("session", mapping={"user": "7"})
        client.zadd("scores", {"a": 1.5})

        self.server.kill_and_restart()

        self.assertEqual(client.client_getname(), "shop")
        self.assertEqual(client.get("page"), b"\x00\xff")
        self.assertIn(client.ttl("page"), range(1, 1001))
        self.assertEqual(client.hgetall("session"), {b"user": b"7"})
        self.assertEqual(client.zscore("scores", "a"), 1.5)
        self.assertEqual(sorted(client.keys("s*")), [b"scores", b"session"])
        self.assertEqual(self.connect().dbsize(), 0)
        self.assertEqual(client.unlink("page", "absent"), 1)
        self.assertTrue(client.flushdb())
        self.assertEqual(list(client.scan_iter()), [])

    def test_a_watched_transaction_fails_if_another_client_writes(self):
        client = self.connect()
        self.assertEqual(client.pipeline().incr("n").expire("n", 1000).execute(), [1, True])
        with client.pipeline() as transaction:
            transaction.watch("n")
            self.connect().incr("n")
            transaction.multi()
            transaction.set("n", 0)
            with self.assertRaises(redis.WatchError):
                transaction.execute()
        self.assertEqual(client.get("n"), b"2")

    def test_a_lock_stays_held_across_a_kill(self):
        mine = self.connect().lock("job", timeout=1000)
        theirs = self.connect().lock("job", timeout=1000)
        self.assertTrue(mine.acquire(blocking=False))
        self.assertTrue(mine.extend(10))

        self.server.kill_and_restart()

        self.assertFalse(theirs.acquire(blocking=False))
        # The script cache is gone, so these also recover from NOSCRIPT.
        self.assertTrue(mine.extend(10))
        mine.release()
        self.assertTrue(theirs.acquire(blocking=False))

    def test_a_lock_excludes_other_threads(self):
        def count():
            client = self.connect()
            for _ in range(25):
                with client.lock("guard", timeout=1000, sleep=0.001):
                    client.set("n", int(client.get("n") or 0) + 1)

        threads = [threading.Thread(target=count) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assertEqual(self.connect().get("n"), b"100")

    @unittest.skipIf(redis.VERSION < (5, 1), "this redis-py has no client-side cache")
    def test_the_client_side_cache_hears_of_changes(self):
        from redis.cache import CacheConfig

        writer = self.connect()
        reader = self.connect(protocol=3, cache_config=CacheConfig())
        writer.set("k", "old")
        self.assertEqual([reader.get("k"), reader.get("k")], [b"old", b"old"])
        self.assertEqual(writer.info("commandstats")["cmdstat_get"]["calls"], 1)
        writer.set("k", "new")
        wait_until(lambda: reader.get("k") == b"new", "the cached value is dropped")


class DjangoTest(ClientTest):
    def open_cache(self, backend):
        location = f"redis://127.0.0.1:{self.server.port}/1"
        cache = CacheHandler({"default": {"BACKEND": backend, "LOCATION": location}})["default"]
        self.addCleanup(cache.close)
        return cache

    def check_cache_across_a_kill(self, cache):
        cache.set("user", {"name": "a", "roles": [1, 2]}, 1000)
        cache.set_many({"x": 1, "y": "two"}, None)
        self.assertFalse(cache.add("x", 5))
        self.assertEqual(cache.incr("x", 10), 11)
        self.assertTrue(cache.touch("y", 1000))
        cache.set("stale", "price")
        cache.delete("stale")

        self.server.kill_and_restart()

        self.assertEqual(cache.get("user"), {"name": "a", "roles": [1, 2]})
        self.assertEqual(cache.get_many(["x", "y", "stale"]), {"x": 11, "y": "two"})
        self.assertEqual(cache.decr("x"), 10)
        with self.assertRaises(ValueError):
            cache.incr("stale")
        self.assertEqual(cache.get_or_set("stale", "fresh"), "fresh")
        cache.clear()
        self.assertIsNone(cache.get("user"))

    def test_django_redis_is_warm_after_a_kill(self):
        self.check_cache_across_a_kill(self.open_cache("django_redis.cache.RedisCache"))

    @unittest.skipIf(django.VERSION < (4,), "this Django has no Redis backend of its own")
    def test_djangos_own_backend_is_warm_after_a_kill(self):
        self.check_cache_across_a_kill(
            self.open_cache("django.core.cache.backends.redis.RedisCache")
        )

    def test_django_redis_has_patterns_deadlines_and_locks(self):
        cache = self.open_cache("django_redis.cache.RedisCache")
        cache.set_many({"page:1": 1, "page:2": 2, "other": 3}, 1000)
        self.assertEqual(sorted(cache.keys("page:*")), ["page:1", "page:2"])
        self.assertEqual(cache.delete_pattern("page:*"), 2)
        self.assertIn(cache.ttl("other"), range(1, 1001))
        self.assertTrue(cache.persist("other"))
        with cache.lock("rebuild", timeout=1000):
            self.assertFalse(cache.lock("rebuild").acquire(blocking=False))
        self.assertTrue(cache.lock("rebuild").acquire(blocking=False))
