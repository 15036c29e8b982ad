// Every family of commands. Each function is defined in the file of that name.
#include "server/commands/families.h"

namespace dewar::server {

// Connections
CommandFamily connection_commands();
CommandFamily client_commands();
CommandFamily transaction_commands();
CommandFamily pubsub_commands();

// Strings and keys
CommandFamily string_commands();
CommandFamily value_condition_commands();
CommandFamily lcs_commands();
CommandFamily bitmap_commands();
CommandFamily hyperloglog_commands();
CommandFamily key_commands();
CommandFamily expiry_commands();
CommandFamily sort_commands();
CommandFamily dump_commands();
CommandFamily object_commands();

// Collections
CommandFamily hash_commands();
CommandFamily hash_expiry_commands();
CommandFamily list_commands();
CommandFamily set_commands();
CommandFamily sorted_set_commands();
CommandFamily sorted_set_algebra_commands();
CommandFamily sorted_set_range_commands();
CommandFamily geo_commands();
CommandFamily geo_search_commands();

// Streams
CommandFamily stream_commands();
CommandFamily stream_read_commands();
CommandFamily stream_group_commands();
CommandFamily stream_pending_commands();
CommandFamily stream_info_commands();

// Scripts
CommandFamily script_commands();
CommandFamily function_commands();

// Administration
CommandFamily admin_commands();
CommandFamily replication_commands();
CommandFamily acl_commands();
CommandFamily config_commands();
CommandFamily latency_commands();
CommandFamily memory_commands();
CommandFamily introspection_commands();
CommandFamily unsupported_commands();

std::vector<CommandFamily> command_families() {
  std::vector<CommandFamily> families;
  // Connections
  families.push_back(connection_commands());
  families.push_back(client_commands());
  families.push_back(transaction_commands());
  families.push_back(pubsub_commands());

  // Strings and keys
  families.push_back(string_commands());
  families.push_back(value_condition_commands());
  families.push_back(lcs_commands());
  families.push_back(bitmap_commands());
  families.push_back(hyperloglog_commands());
  families.push_back(key_commands());
  families.push_back(expiry_commands());
  families.push_back(sort_commands());
  families.push_back(dump_commands());
  families.push_back(object_commands());

  // Collections
  families.push_back(hash_commands());
  families.push_back(hash_expiry_commands());
  families.push_back(list_commands());
  families.push_back(set_commands());
  families.push_back(sorted_set_commands());
  families.push_back(sorted_set_algebra_commands());
  families.push_back(sorted_set_range_commands());
  families.push_back(geo_commands());
  families.push_back(geo_search_commands());

  // Streams
  families.push_back(stream_commands());
  families.push_back(stream_read_commands());
  families.push_back(stream_group_commands());
  families.push_back(stream_pending_commands());
  families.push_back(stream_info_commands());

  // Scripts
  families.push_back(script_commands());
  families.push_back(function_commands());

  // Administration
  families.push_back(admin_commands());
  families.push_back(replication_commands());
  families.push_back(acl_commands());
  families.push_back(config_commands());
  families.push_back(latency_commands());
  families.push_back(memory_commands());
  families.push_back(introspection_commands());
  families.push_back(unsupported_commands());

  return families;
}

}  // namespace dewar::server
