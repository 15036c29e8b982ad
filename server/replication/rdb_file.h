// The file that SAVE writes.
#pragma once

#include <string>

namespace dewar::server {
class Server;
}

namespace dewar::server::replication {

// Replaces the file, which is in the working folder, with an RDB file of the data. A failure or a
// crash leaves the old one. Throws std::runtime_error.
void save_rdb_file(Server& server, const std::string& name);

}  // namespace dewar::server::replication
