// The input is what one program leaves the next in an upgrade in place, after its first record.
// Whatever is accepted must be accepted again, and unchanged, once it has been written out.
#include <cstdint>
#include <cstdlib>

#include "server/config/values.h"
#include "server/upgrade/handover.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace dewar::server;
  std::string bytes = "*2\r\n$14\r\ndewar-handover\r\n$1\r\n1\r\n";
  bytes.append(reinterpret_cast<const char*>(data), size);
  dewar::proto::Buffer written;
  try {
    written = encode(decode_handover(bytes));
  } catch (const config::Error&) {
    return 0;
  }
  if (encode(decode_handover(written.view())).view() != written.view()) std::abort();
  return 0;
}
