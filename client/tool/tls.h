// TLS for the tool. The library leaves it out, so that its users need not load OpenSSL.
#pragma once

#include <string>

#include "dewar/client.h"

namespace dewar::client::tool {

struct TlsFiles {
  std::string authorities;  // trusted as well as the system's
  std::string certificate;
  std::string key;
};

// Makes the options connect through TLS, and check that the server's certificate names its host.
// Throws Error if a file cannot be used.
void use_tls(Options& options, const TlsFiles& files);

}  // namespace dewar::client::tool
