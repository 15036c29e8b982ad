dewar:
  listen: 0.0.0.0:22121
  redis: true
  # The default, fnv1a_64, sends keys that differ only at the end to the same node.
  hash: md5
  hash_tag: "{}"
  distribution: ketama
  # A node's keys must stay on it while it is down. If they moved, the writes would go elsewhere,
  # and the node would come back warm with the values from before them.
  auto_eject_hosts: false
  timeout: 5000
  # The names decide where a key goes, so a node can change its address and keep its keys.
  servers:
    - 172.28.0.11:6379:1 node1
    - 172.28.0.12:6379:1 node2
    - 172.28.0.13:6379:1 node3
