// INFO, saving and stopping.
#include "server/admin/admin.h"

#include "server/admin/metrics.h"
#include "server/dispatch/context.h"

namespace dewar::server {
namespace {

void admin_info(Context& c) { c.reply.verbatim(info_text(c.server(), c.args.subspan(1))); }

// If there is no file to write and a restart would not find the pool, this replies with an error
// and returns true.
bool refuse_futile_save(Context& c) {
  const storage::Store& store = c.server().store();
  if (store.report().survives_kill && store.is_at_its_path()) return false;
  if (!c.settings().dbfilename.empty()) return false;
  c.reply.error(store.report().survives_kill
                    ? "ERR the pool file has been deleted, replaced or renamed, so a restart would "
                      "not find it"
                    : "ERR the pool is in memory, so there is nowhere to save it: set pool-path");
  return true;
}

void admin_save(Context& c) {
  if (refuse_futile_save(c)) return;
  c.defer([](Server& server, const std::shared_ptr<Waiter>& waiter) {
    server.extension<Admin>().saver().request(waiter);
  });
  c.reply.error("ERR unblocked before the sync was done");  // sent only after CLIENT UNBLOCK
}

void admin_bgsave(Context& c) {
  const bool schedule = c.args.size() == 2 && c.is(1, "schedule");
  if (c.args.size() > 1 && !schedule) return c.syntax_error();
  if (refuse_futile_save(c)) return;
  Saver& saver = c.server().extension<Admin>().saver();
  const bool busy = saver.status().busy();
  if (busy && !schedule) return c.reply.error("ERR Background save already in progress");
  saver.request();
  c.reply.simple(busy || c.in_exec() ? "Background saving scheduled" : "Background saving started");
}

void admin_lastsave(Context& c) {
  c.reply.integer(c.server().extension<Admin>().saver().status().last_save_time);
}

// Every write is in the pool already, so the SAVE and NOSAVE options do the same thing.
void admin_shutdown(Context& c) {
  if (c.args.size() == 2 && c.is(1, "abort")) return c.reply.error("ERR No shutdown in progress.");
  bool save = false;
  bool nosave = false;
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    save |= c.is(i, "save");
    nosave |= c.is(i, "nosave");
    const bool known = c.is(i, "save") || c.is(i, "nosave") || c.is(i, "now") || c.is(i, "force");
    if (!known || (save && nosave)) return c.syntax_error();
  }
  log::notice("Stopping on SHUTDOWN");
  c.server().request_stop();
}

constexpr std::uint32_t kAdminFlags = kAdmin | kNoScript | kNoKeyspace;

constexpr CommandSpec kAdminCommands[] = {
    {"info", admin_info, -1, kNoKeyspace | kDangerous, kNoKeys, Group::Server, "1.0.0",
     "[section [section ...]]", "Returns the server's state and counters."},
    {"save", admin_save, 1, kAdminFlags | kNoMulti, kNoKeys, Group::Server, "1.0.0", "",
     "Syncs the pool, writes dbfilename if that is set, and answers when both are done."},
    {"bgsave", admin_bgsave, -1, kAdminFlags, kNoKeys, Group::Server, "1.0.0", "[SCHEDULE]",
     "Starts a SAVE, and answers at once."},
    {"lastsave", admin_lastsave, 1, kNoKeyspace | kFast | kDangerous, kNoKeys, Group::Server,
     "1.0.0", "", "Returns the time of the last SAVE or BGSAVE that succeeded, or of the start."},
    {"shutdown", admin_shutdown, -1, kAdminFlags | kNoMulti | kAllowBusy, kNoKeys, Group::Server,
     "1.0.0", "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Syncs the pool and stops the server."},
};

}  // namespace

CommandFamily admin_commands() { return kAdminCommands; }

}  // namespace dewar::server
