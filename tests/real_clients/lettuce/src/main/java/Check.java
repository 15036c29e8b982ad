import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.SetArgs;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;

/** Lettuce, used as Spring Cache and Spring Session use it. See other_languages.py. */
public final class Check {
  private static final String EXPIRED = "__keyevent@0__:expired";

  private static void expect(String what, Object got, Object want) {
    if (!Objects.equals(got, want)) {
      throw new AssertionError(what + ": got " + got + ", want " + want);
    }
  }

  private static void checkExpiryIsAnnounced(
      RedisCommands<String, String> redis, LinkedBlockingQueue<String> heard)
      throws InterruptedException {
    redis.configSet("notify-keyspace-events", "Egx");
    while (redis.pubsubNumsub(EXPIRED).get(EXPIRED) == 0) {
      Thread.sleep(10);
    }
    redis.psetex("expires:1", 20, "");
    expect("expired key", heard.take(), "expires:1");
  }

  private static void check(RedisClient client) throws Exception {
    var redis = client.connect().sync();
    var heard = new LinkedBlockingQueue<String>();
    var subscriber = client.connectPubSub();
    subscriber.addListener(
        new RedisPubSubAdapter<>() {
          @Override
          public void message(String channel, String message) {
            heard.add(message);
          }
        });
    subscriber.sync().subscribe(EXPIRED);

    expect("first put", redis.set("cache::1", "a", SetArgs.Builder.nx().ex(1000)), "OK");
    expect("second put", redis.set("cache::1", "b", SetArgs.Builder.nx().ex(1000)), null);
    redis.multi();
    redis.hset("session:1", Map.of("user", "7"));
    redis.sadd("index", "1");
    redis.append("marker", "");
    expect("transaction", redis.exec().stream().toList(), List.of(1L, 1L, 0L));
    redis.rename("session:1", "session:2");
    checkExpiryIsAnnounced(redis, heard);

    System.out.println("kill the server");
    System.in.read();

    expect("cached value", redis.get("cache::1"), "a");
    expect("old session", redis.hgetall("session:1"), Map.of());
    expect("session", redis.hgetall("session:2"), Map.of("user", "7"));
    expect("index", redis.smembers("index"), Set.of("1"));
    expect("empty string", redis.exists("marker"), 1L);
    expect("name", redis.clientGetname(), "shop");
    Long removed =
        redis.eval("return redis.call('DEL', KEYS[1])", ScriptOutputType.INTEGER, "cache::1");
    expect("script", removed, 1L);
    checkExpiryIsAnnounced(redis, heard);
  }

  public static void main(String[] arguments) throws Exception {
    var address = RedisURI.create("127.0.0.1", Integer.parseInt(arguments[0]));
    address.setClientName("shop");
    try (var client = RedisClient.create(address)) {
      check(client);
    }
    System.out.println("passed");
  }
}
