// The command line of `penstock`.

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/quantities.h"
#include "base/result.h"
#include "base/suggestion.h"
#include "base/sums.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "common/control/frame_socket.h"

namespace penstock::cli {
namespace {

constexpr size_t kAny = SIZE_MAX;

struct Command {
  const char* name;
  const char* summary;
  Exit (*run)(const Arguments&);
  const char* operands = nullptr;
  size_t fewest = 0;
  size_t most = 0;
};

constexpr std::array<Command, 20> kCommands = {{
    {"status", "Show mounts, peers, backlog and problems", run_status},
    {"wait", "Wait until every closed file is delivered", run_wait, "PATH", 0, kAny},
    {"ls", "List files with state, size, digest and delivery time", run_ls, "PATH", 0, kAny},
    {"put", "Send files from where they lie: put SRC... DEST", run_put, "PATH", 2, kAny},
    {"get", "Copy files from the destination: get SRC... DEST", run_get, "PATH", 2, kAny},
    {"serve", "Receive into DIR, without a configuration or a service", run_serve, "DIR", 1, 1},
    {"verify", "Have the receiver compare files with their receipts", run_verify, "PATH", 1, kAny},
    {"sum", "Print the digests or checksums of local files", run_sum, "FILE", 1, kAny},
    {"manifest", "Print the checksums of delivered files, as for sha256sum -c", run_manifest, "PATH", 1, 1},
    {"publish", "Send held files as they are; replace unseen or newer ones; let PATH go out of order",
     run_publish, "PATH", 1, kAny},
    {"discard", "Give up held, lost or blocked files", run_discard, "PATH", 1, kAny},
    {"forget", "Drop delivered names and their receipts, on this node only", run_forget, "PATH", 1, kAny},
    {"retry", "Try blocked files and absent peers again now", run_retry, "PATH", 0, kAny},
    {"pause", "Stop sending; the mount still takes files", run_pause, "MOUNT", 0, kAny},
    {"resume", "Start sending again", run_resume, "MOUNT", 0, kAny},
    {"acknowledge", "Accept a power cut, a missing spool or a moved export", run_acknowledge, "MOUNT", 0,
     kAny},
    {"metrics", "Print Prometheus metrics", run_metrics},
    {"doctor", "Check this node and its peers; needs no daemon", run_doctor},
    {"bench", "Measure link, disks and the whole path, and name the bottleneck", run_bench, "MOUNT", 1, 1},
    {"keygen", "Write a new key", run_keygen, "FILE", 1, 1},
}};

CLI::Option* add_duration(CLI::App& command, const char* flag, std::optional<std::chrono::milliseconds>& out,
                          const char* help) {
  const auto set = [flag, &out](const std::string& text) {
    const Result<Duration> duration = parse_duration(text);
    if (!duration) throw CLI::ValidationError(flag, duration.error().message);
    out = std::chrono::ceil<std::chrono::milliseconds>(*duration);
  };
  return command.add_option_function<std::string>(flag, set, help);
}

/// For one that may be given again and again, each time with one value.
CLI::Option* add_repeatable(CLI::App& command, const char* flag,
                            const std::function<void(const std::string&)>& take, const std::string& help) {
  return command.add_option_function<std::string>(flag, take, help)->trigger_on_parse();
}

CLI::Option* add_checksum(CLI::App& command, Arguments& arguments, std::string_view help) {
  const auto add = [&arguments](const std::string& text) {
    const Result<SumKind> kind = parse_sum_kind(text);
    if (!kind) throw CLI::ValidationError("--checksum", kind.error().message);
    arguments.checksums.emplace_back(to_string(*kind));
  };
  return add_repeatable(command, "--checksum", add, fmt::format("{}: {}", help, fmt::join(kSumNames, ", ")))
      ->type_name("KIND");
}

void add_copy_flags(CLI::App& put, CLI::App& get, CLI::App& serve, Arguments& arguments) {
  for (CLI::App* const command : {&put, &get}) {
    command->add_flag("-r,-R,--recursive", arguments.recursive, "Copy directories with all they hold");
    command->add_flag("-P,--parents", arguments.parents, "Create the missing directories of DEST");
    command
        ->add_option("--key", arguments.key_file,
                     "For penstock://HOST[:PORT]/EXPORT/PATH in place of a mount")
        ->type_name("FILE");
  }
  serve.add_option("--key", arguments.key_file, "From `penstock keygen`; senders need a copy")
      ->type_name("FILE")
      ->required();
  serve.add_option("--listen", arguments.listen, "HOST, HOST:PORT or PORT (default: 0.0.0.0:10480)")
      ->type_name("ADDRESS");
  for (CLI::App* const command : {&put, &get, &serve})
    command->add_flag("--encrypt", arguments.encrypt, "With --key: encrypt file data too");

  put.add_flag("--remove-source", arguments.remove_source, "Remove each file after its receipt");
  put.add_flag("-u,--update", arguments.update, "Skip what the receiver has, by size and time");
  CLI::Option* const dry_run =
      put.add_flag("-n,--dry-run", arguments.dry_run, "Only print what would be sent");
  add_repeatable(
      put, "--exclude", [&](const std::string& pattern) { arguments.excludes.push_back(pattern); },
      "Leave out what matches, as rsync does")
      ->type_name("PATTERN");
  CLI::Option* const list =
      put.add_option_function<std::string>(
             "--files-from", [&](const std::string& file) { arguments.files_from = file; },
             "Send the paths that it lists, which are relative to SRC; - is standard input")
          ->type_name("FILE");
  put.add_flag("-0,--from0", arguments.from0, "NULs end the paths in that list")->needs(list);
  CLI::Option* const watch =
      put.add_flag("--watch", arguments.watch, "Keep sending what is finished in the directory SRC")
          ->excludes(list, dry_run);
  add_duration(put, "--min-age", arguments.min_age, "How long a watched file must be still (default: 10s)")
      ->type_name("DURATION")
      ->needs(watch);
  add_checksum(put, arguments, "With --key and --json: have the receiver take this checksum");
  put.footer("A SRC of - is standard input.");
}

void add_flags(CLI::App& app, Arguments& arguments) {
  const auto command = [&](const char* name) -> CLI::App& { return *app.get_subcommand(name); };
  const auto set_state = [&](const std::string& text) {
    arguments.state = client::parse_state(lower_case(text));
    if (arguments.state) return;
    throw CLI::ValidationError("--state",
                               "choose writing, queued, sending, delivered, blocked, held or lost");
  };
  const auto set_size = [&](const std::string& text) {
    const Result<uint64_t> size = parse_size(text);
    if (!size) throw CLI::ValidationError("--size", size.error().message);
    if (*size < kMiB) throw CLI::ValidationError("--size", "give a size of 1MiB or more, like 20GiB");
    arguments.size_bytes = *size;
  };
  for (const char* name : {"wait", "put", "get", "verify"}) {
    add_duration(command(name), "--timeout", arguments.timeout, "Give up after this long, as in 30 or 5min")
        ->type_name("SECONDS");
  }
  add_duration(command("forget"), "--older-than", arguments.older_than,
               "Only what was delivered at least this long ago, as in 12h or 30d")
      ->type_name("DURATION");
  for (const char* name : {"status", "wait", "ls", "put", "get", "verify", "sum", "manifest", "publish",
                           "discard", "forget", "retry", "doctor", "bench"})
    command(name).add_flag("--json", arguments.json, "Print JSON");
  for (const char* name : {"put", "get", "verify"}) {
    command(name).add_flag("-v,--verbose", arguments.verbose, "Print each file with its digest");
  }
  command("wait").add_flag(
      "--strict", arguments.strict,
      "Also await open files, and have the receiver confirm that each file is there now");
  command("status").add_flag("-w,--watch", arguments.watch, "Show it again every second");
  command("ls")
      .add_option_function<std::string>("--state", set_state, "Only files in this state")
      ->type_name("STATE");
  add_checksum(command("verify"), arguments, "Take this checksum too, and add it to receipts that lack it");
  add_checksum(command("sum"), arguments, "Print this checksum instead");
  add_checksum(command("manifest"), arguments, "The one to print")->required();
  command("bench")
      .add_option_function<std::string>("--size", set_size, "How much goes through each part (default: 1GiB)")
      ->type_name("SIZE");
  command("doctor")
      .add_option("-c,--config", arguments.config, "The daemon's configuration")
      ->type_name("FILE");
}

void describe(CLI::App& app, Arguments& arguments) {
  app.set_version_flag("--version", "penstock " PENSTOCK_VERSION);
  app.add_option("--socket", arguments.socket,
                 "The daemon's control socket (default: $PENSTOCK_SOCKET, or "
                 "/run/penstock/control.sock)")
      ->type_name("PATH");
  app.footer("Exit status: 0 done, 1 failed, 2 usage, 3 timed out, 4 no daemon. See penstock(1).");
  app.fallthrough();
  app.require_subcommand(0, 1);
  for (const Command& command : kCommands) {
    CLI::App* const added = app.add_subcommand(command.name, command.summary);
    if (command.operands == nullptr) continue;
    constexpr std::array kArities = {"Default: every mount", "Required", "The sources, then where they go"};
    added->add_option(command.operands, arguments.paths, kArities.at(command.fewest))->type_name("");
  }
  add_flags(app, arguments);
  add_copy_flags(*app.get_subcommand("put"), *app.get_subcommand("get"), *app.get_subcommand("serve"),
                 arguments);
}

/// File names must arrive as they are, but CLI11 reads "[a,b]" as a list and "++" as a mark of its own, and
/// loses what follows "--". So the first two are spelled another way, and the last is kept from it.
void parse(CLI::App& app, Arguments& arguments, std::vector<std::string> words) {
  const auto dashes = std::ranges::find(words, "--");
  const std::vector<std::string> literal(dashes == words.end() ? dashes : dashes + 1, words.end());
  words.erase(dashes, words.end());
  std::string_view before;
  for (std::string& word : words) {
    const bool is_special = word == "++" || (word.starts_with('[') && word.ends_with(']'));
    if (is_special && before != "--exclude") word.insert(0, "./");
    before = word;
  }
  std::ranges::reverse(words);
  app.parse(words);
  arguments.paths.insert(arguments.paths.end(), literal.begin(), literal.end());
}

void check_combination(std::string_view command, const Arguments& arguments) {
  if ((command == "sum" || command == "manifest") && arguments.checksums.size() > 1)
    throw CLI::ValidationError("--checksum", "give one kind");
  if (command != "put" || arguments.paths.size() == 2) return;
  if (arguments.watch || arguments.files_from)
    throw CLI::ValidationError("--watch and --files-from take one SRC, a directory");
  if (std::ranges::count(arguments.paths, "-") > 0)
    throw CLI::ValidationError("standard input must be the only SRC. For a file named -, write ./-");
}

const Command& chosen_command(const CLI::App& app, const Arguments& arguments) {
  const auto* const command =
      std::ranges::find_if(kCommands, [&](const Command& one) { return app.got_subcommand(one.name); });
  if (command == kCommands.end()) throw CLI::RequiredError("A command");
  if (arguments.paths.size() < command->fewest) {
    throw CLI::RequiredError(command->fewest == 2 ? "SRC... DEST" : command->operands);
  }
  if (arguments.paths.size() > command->most) throw CLI::ExtrasError({arguments.paths.back()});
  check_combination(command->name, arguments);
  return *command;
}

std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> extra = app.remaining();
  if (!app.get_subcommands().empty() || extra.empty() || extra[0].starts_with('-'))
    return printable_message(error.what());
  std::vector<std::string_view> names(kCommands.size());
  std::ranges::transform(kCommands, names.begin(), &Command::name);
  return fmt::format("there is no command `{}`.{}", printable(extra[0]), suggestion(extra[0], names));
}

Exit run(std::vector<std::string> words) {
  Arguments arguments;
  CLI::App app("Follows and controls the delivery of files by penstockd.", "penstock");
  describe(app, arguments);
  try {
    parse(app, arguments, std::move(words));
    return chosen_command(app, arguments).run(arguments);
  } catch (const CLI::CallForVersion& version) {
    print(std::string(version.what()) + '\n');
  } catch (const CLI::CallForHelp&) {
    print(app.help());
  } catch (const CLI::ParseError& error) {
    complain(explain(app, error) + "\nRun `penstock --help` or `penstock COMMAND --help`.");
    return Exit::usage;
  }
  return Exit::ok;
}

}  // namespace
}  // namespace penstock::cli

int main(int argc, char** argv) {
  using namespace penstock::cli;  // NOLINT(google-build-using-namespace)
  try {
    penstock::protocol::raise_descriptor_limit();
    const Exit exit = run({argv + 1, argv + argc});
    flush_output();
    return static_cast<int>(exit);
  } catch (const penstock::client::Unreachable& error) {
    complain(error.what());
    return static_cast<int>(Exit::no_daemon);
  } catch (const std::exception& error) {
    complain(error.what());
    return static_cast<int>(Exit::failed);
  }
}
