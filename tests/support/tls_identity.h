#pragma once

#include <stdexcept>
#include <string>

#include "tests/support/process.h"

namespace dewar::test {

// A self-signed certificate, which is its own authority.
struct TlsIdentity {
  TlsIdentity() {
    const Outcome made =
        run({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
             "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", certificate});
    if (made.exit_code != 0) throw std::runtime_error("cannot make a certificate: " + made.output);
  }
  TempDir dir;
  std::string certificate = dir.file("cert.pem");
  std::string key = dir.file("key.pem");
};

}  // namespace dewar::test
