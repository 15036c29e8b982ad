// COMMAND. What Dewar lacks is left out, so that a client can ask before it relies on a command.
#include <algorithm>

#include "server/admin/syntax.h"
#include "server/dispatch/command_access.h"
#include "server/dispatch/context.h"
#include "server/dispatch/server.h"

namespace dewar::server {
namespace {

using proto::Writer;

bool is_offered(const Command& command) {
  const Command& top = command.parent != nullptr ? *command.parent : command;
  return !command.has(kUnsupported) && !top.request_name.empty();
}

const Command* find_supported(const Context& c, std::string_view name) {
  const Command* command = c.server().commands().find(name);
  return command == nullptr || command->has(kUnsupported) ? nullptr : command;
}

// Returns the commands that the arguments name, with null for an unknown one. With no arguments, it
// returns them all.
std::vector<const Command*> commands_asked_for(const Context& c) {
  std::vector<const Command*> found;
  for (std::size_t i = 2; i < c.args.size(); ++i) found.push_back(find_supported(c, c.args[i]));
  if (!found.empty()) return found;
  for (const Command& command : c.server().commands().top_level()) {
    if (is_offered(command)) found.push_back(&command);
  }
  return found;
}

template <class Word>
void write_status_set(Writer& reply, const std::vector<Word>& words) {
  reply.set(words.size());
  for (const std::string_view word : words) reply.simple(word);
}

void write_text_field(Writer& reply, std::string_view name, std::string_view value) {
  reply.bulk(name);
  reply.bulk(value);
}

void write_key_search(Writer& reply, std::string_view step, std::string_view type,
                      const std::vector<std::pair<std::string_view, int>>& spec) {
  reply.bulk(step);
  reply.map(2);
  write_text_field(reply, "type", type);
  reply.bulk("spec");
  reply.map(spec.size());
  for (const auto& [name, value] : spec) {
    reply.bulk(name);
    reply.integer(value);
  }
}

// Describes the keys at these positions.
void write_key_spec(Writer& reply, KeyFlags flags, const KeyPositions& at) {
  reply.map(3);
  reply.bulk("flags");
  write_status_set(reply, key_flag_names(flags));
  if (at.count_position != 0) {
    write_key_search(reply, "begin_search", "index", {{"index", at.count_position}});
    write_key_search(reply, "find_keys", "keynum",
                     {{"keynumidx", 0}, {"firstkey", 1}, {"keystep", at.counted_step}});
    return;
  }
  if (at.find != nullptr) {
    write_key_search(reply, "begin_search", "unknown", {});
    write_key_search(reply, "find_keys", "unknown", {});
    return;
  }
  write_key_search(reply, "begin_search", "index", {{"index", at.first}});
  write_key_search(reply, "find_keys", "range",
                   {{"lastkey", at.last < 0 ? at.last : at.last - at.first},
                    {"keystep", at.step},
                    {"limit", 0}});
}

// The first key gets a specification of its own if its flags differ from the others'.
void write_key_specs(Writer& reply, const Command& command) {
  KeyPositions at = command.keys;
  if (at.first == 0 && at.find == nullptr) return reply.set(0);
  const KeyFlags of_first = key_flags(command, true);
  const KeyFlags of_others = key_flags(command, false);
  reply.set(of_first == of_others ? 1 : 2);
  if (of_first != of_others) {
    write_key_spec(reply, of_first, {at.first, at.first, 1});
    at.first += at.step;
  }
  write_key_spec(reply, of_others, at);
}

void write_command_info(Writer& reply, const Command& command) {
  reply.array(10);
  reply.bulk(command.name);
  reply.integer(command.arity);
  write_status_set(reply, flag_names(command));
  reply.integer(command.keys.first);
  reply.integer(command.keys.last);
  reply.integer(command.keys.step);
  write_status_set(reply, category_names(command));
  reply.set(0);  // tips, which are for cluster clients
  write_key_specs(reply, command);
  command.children.empty() ? reply.set(0) : reply.array(command.children.size());
  for (const Command& child : command.children) write_command_info(reply, child);
}

void command_info(Context& c) {
  const auto commands = commands_asked_for(c);
  c.reply.array(commands.size());
  for (const Command* command : commands) {
    command == nullptr ? c.reply.null() : write_command_info(c.reply, *command);
  }
}

void command_count(Context& c) {
  c.reply.integer(static_cast<std::int64_t>(commands_asked_for(c).size()));
}

void write_argument_docs(Writer& reply, const std::vector<SyntaxArgument>& arguments) {
  reply.bulk("arguments");
  reply.array(arguments.size());
  for (const SyntaxArgument& argument : arguments) {
    std::vector<std::string_view> flags;
    if (argument.optional) flags.emplace_back("optional");
    if (argument.multiple) flags.emplace_back("multiple");
    if (argument.multiple_token) flags.emplace_back("multiple_token");
    reply.map(3 + !argument.token.empty() + !flags.empty());
    write_text_field(reply, "name", argument.name);
    write_text_field(reply, "type", argument.type);
    if (!argument.token.empty()) write_text_field(reply, "token", argument.token);
    if (!flags.empty()) {
      reply.bulk("flags");
      write_status_set(reply, flags);
    }
    argument.arguments.empty() ? write_text_field(reply, "display_text", argument.name)
                               : write_argument_docs(reply, argument.arguments);
  }
}

void write_command_docs(Writer& reply, const Command& command) {
  const std::vector<SyntaxArgument> arguments = parse_syntax(command.syntax);
  reply.bulk(command.name);
  reply.map(3 + !arguments.empty() + !command.children.empty());
  write_text_field(reply, "summary", command.summary);
  write_text_field(reply, "since", command.since);
  write_text_field(reply, "group", name(command.group));
  if (!arguments.empty()) write_argument_docs(reply, arguments);
  if (command.children.empty()) return;
  reply.bulk("subcommands");
  reply.map(command.children.size());
  for (const Command& child : command.children) write_command_docs(reply, child);
}

void command_docs(Context& c) {
  auto commands = commands_asked_for(c);
  std::erase(commands, nullptr);
  c.reply.map(commands.size());
  for (const Command* command : commands) write_command_docs(c.reply, *command);
}

void command_list(Context& c) {
  const bool filtered = c.args.size() == 5 && c.is(2, "filterby") &&
                        (c.is(3, "module") || c.is(3, "aclcat") || c.is(3, "pattern"));
  if (c.args.size() != 2 && !filtered) return c.syntax_error();
  const auto passes = [&c](const Command& command) {
    if (c.is(3, "pattern")) return glob_match(c.args[4], command.name, true);
    return c.is(3, "aclcat") && (command.categories & acl::category(c.args[4])) != 0;
  };
  const auto start = c.reply.mark();
  std::size_t listed = 0;
  for (const Command& command : c.server().commands().all()) {
    if (!is_offered(command) || (filtered && !passes(command))) continue;
    c.reply.bulk(command.name);
    ++listed;
  }
  c.reply.array_at(start, listed);
}

template <bool WithFlags>
void command_getkeys(Context& c) {
  const Args request = c.args.subspan(2);
  const Command* command = c.server().commands().resolve(request);
  if (command == nullptr || command->has(kUnsupported))
    return c.reply.error("ERR Invalid command specified");
  if ((command->keys.first == 0 && command->keys.find == nullptr) || command->has(kPubSub)) {
    return c.reply.error("ERR The command has no key arguments");
  }
  if (!command->accepts(request.size())) {
    return c.reply.error("ERR Invalid number of arguments specified for command");
  }
  KeyList keys;
  find_keys(*command, request, keys);
  // A key that is used in two databases is still one argument.
  auto& entries = keys.entries;
  entries.erase(std::unique(entries.begin(), entries.end(),
                            [](const auto& a, const auto& b) { return a.position == b.position; }),
                entries.end());
  if (entries.empty() && !command->has(kScript)) {
    return c.reply.error("ERR Invalid arguments specified for command");
  }
  c.reply.array(entries.size());
  for (const KeyList::Entry& key : entries) {
    if (WithFlags) c.reply.array(2);
    c.reply.bulk(request[key.position]);
    if (WithFlags)
      write_status_set(c.reply, key_flag_names(key_flags(*command, request, keys, key.position)));
  }
}

constexpr CommandSpec kCommandSubcommands[] = {
    {"command|count", command_count, 2, kNoKeyspace, kNoKeys, Group::Connection, "2.8.13", "",
     "Counts the commands."},
    {"command|info", command_info, -2, kNoKeyspace, kNoKeys, Group::Connection, "2.8.13",
     "[name [name ...]]", "Returns commands' arities, flags and key positions."},
    {"command|docs", command_docs, -2, kNoKeyspace, kNoKeys, Group::Connection, "7.0.0",
     "[name [name ...]]", "Returns commands' summaries and arguments."},
    {"command|list", command_list, -2, kNoKeyspace, kNoKeys, Group::Connection, "7.0.0",
     "[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]", "Lists commands' names."},
    {"command|getkeys", command_getkeys<false>, -3, kNoKeyspace, kNoKeys, Group::Connection,
     "2.8.13", "command [arg [arg ...]]", "Picks the keys out of a request."},
    {"command|getkeysandflags", command_getkeys<true>, -3, kNoKeyspace, kNoKeys, Group::Connection,
     "7.0.0", "command [arg [arg ...]]",
     "Picks the keys out of a request, and says what it does to each."},
    {"command|help", subcommand_help, 2, kNoKeyspace, kNoKeys, Group::Connection, "5.0.0", "",
     "Lists these subcommands."},
};

constexpr CommandSpec kIntrospectionCommands[] = {
    {"command", command_info, -1, kNoKeyspace, kNoKeys, Group::Connection, "2.8.13", "",
     "Describes every command.", kCommandSubcommands},
};

}  // namespace

CommandFamily introspection_commands() { return kIntrospectionCommands; }

}  // namespace dewar::server
