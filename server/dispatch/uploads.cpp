#include "server/dispatch/uploads.h"

#include "proto/parser.h"
#include "storage/base/no_fail.h"

namespace dewar::server {
namespace {

constexpr std::size_t kLastValuePosition = 3;

// Zero for a command that does not store one string as it is.
std::size_t value_position(const Command& command) {
  if (command.name == "set" || command.name == "setnx" || command.name == "getset") return 2;
  return command.name == "setex" || command.name == "psetex" ? 3 : 0;
}

}  // namespace

void advance_upload(Services& services, Client& client, std::string_view request,
                    std::unique_ptr<storage::Upload>& upload) noexcept {
  best_effort([&] {
    std::vector<std::string_view> args;
    const std::size_t size =
        proto::split_unfinished(request, kLastValuePosition + 1, args).value_or(0);
    if (size < kLeastUploadBytes || args.size() < 3) return;
    const Command* const command = services.server.commands().resolve(args);
    if (command == nullptr || value_position(*command) != args.size() - 1 ||
        services.admission.check(client, command, args) != Verdict::Run ||
        !services.store.enter()) {
      return;
    }
    storage::Session& session = services.store.session();
    if (!upload) {
      upload =
          std::make_unique<storage::Upload>(session, size, args.back().data() - request.data());
    }
    upload->advance(client.db, session.key(args[1]), args.back());
  });
  if (!services.effects.empty()) services.effects.apply(client);
}

}  // namespace dewar::server
