// penstockd: the command line.

#include <getopt.h>

#include <array>
#include <cstdio>
#include <string>

#include "app/doctor.h"
#include "app/one_off.h"
#include "app/output.h"
#include "app/supervisor.h"
#include "base/result.h"
#include "base/text.h"

namespace penstock {
namespace {

constexpr const char* kUsage = R"(Usage: penstockd [--config FILE] [--check]

Stages the files that are written into its mounts and delivers them, receives files into its exports, or both.
It stays in the foreground and logs to standard error. SIGTERM drains and stops it; SIGHUP reloads.

  -c, --config FILE  the configuration (default: /etc/penstock/penstock.toml)
      --check        only check the configuration and the keys
      --doctor       what `penstock doctor` does
      --keygen FILE  what `penstock keygen` does
  -h, --help
      --version

See penstockd(8) and penstock.toml(5).
)";

// Those from --serve on are for `penstock` to pass.
constexpr std::array<option, 15> kOptions = {{{"config", required_argument, nullptr, 'c'},
                                              {"check", no_argument, nullptr, 't'},
                                              {"doctor", no_argument, nullptr, 'd'},
                                              {"keygen", required_argument, nullptr, 'k'},
                                              {"help", no_argument, nullptr, 'h'},
                                              {"version", no_argument, nullptr, 'V'},
                                              {"serve", required_argument, nullptr, 's'},
                                              {"send-to", required_argument, nullptr, 'S'},
                                              {"with-key", required_argument, nullptr, 'K'},
                                              {"listen", required_argument, nullptr, 'l'},
                                              {"encrypt", no_argument, nullptr, 'e'},
                                              {"for-command", required_argument, nullptr, 'f'},
                                              {"sum", required_argument, nullptr, 'u'},
                                              {"json", no_argument, nullptr, 'j'},
                                              {}}};

struct Invocation {
  int action = 0;
  std::string operand;  ///< Of the action.
  std::string config_file = config::kDefaultFile;
  config::OneOff one_off;
  std::string listen = std::to_string(link::kDefaultPort);
  std::string command;
  SumKinds sums;
  bool json = false;

  void take(int letter, const char* value) {
    switch (letter) {
      case 'c':
        config_file = value;
        break;
      case 'K':
        one_off.key_file = value;
        break;
      case 'l':
        listen = value;
        break;
      case 'e':
        one_off.encrypt = true;
        break;
      case 'f':
        command = value;
        break;
      case 'j':
        json = true;
        break;
      case 'u':
        if (const Result<SumKind> kind = parse_sum_kind(value)) {
          sums.add(*kind);
        } else {
          action = '?';
        }
        break;
      default:
        action = letter;
        if (value != nullptr) operand = value;
    }
  }
};

Result<> check(const std::string& file) {
  config::Config config = TRY(config::read(file));
  TRY(config::resolve_places(config));
  TRY(config::load_keys(config));
  return say(config::describe(config));
}

std::string as_text(const Finding& finding) {
  constexpr std::array kGrades = {"ok", "warn", "FAIL"};
  return fmt::format("{:<5} {:<9} {}\n", kGrades.at(static_cast<size_t>(finding.grade)), finding.check,
                     finding.message);
}

std::string as_json(const Finding& finding) {
  constexpr std::array kGrades = {"ok", "warning", "failure"};
  return json_object({{"grade", kGrades.at(static_cast<size_t>(finding.grade))},
                      {"check", std::string(finding.check)},
                      {"message", printable_message(finding.message)}});
}

Result<> doctor(const std::string& file, bool json) {
  size_t findings = 0;
  size_t failures = 0;
  Result<> said = say(json ? R"({"checks": [)" : "");
  examine(file, [&](const Finding& finding) {
    if (finding.grade == Finding::Grade::failure) ++failures;
    if (said) said = say(json ? (findings++ == 0 ? "\n  " : ",\n  ") + as_json(finding) : as_text(finding));
  });
  if (said && json) said = say(fmt::format("\n], \"ok\": {}}}\n", failures == 0));
  return failures == 0 ? said : fail(EINVAL, "{} of the checks failed", failures);
}

Result<> keygen(const std::string& file) {
  TRY(link::generate_key_file(file));
  return say(fmt::format("Wrote {}. Copy it to the other end, and keep it private.\n", printable(file)));
}

Result<> act(const Invocation& asked) {
  switch (asked.action) {
    case 'h':
      return say(kUsage);
    case 'V':
      return say("penstockd " PENSTOCK_VERSION "\n");
    case 't':
      return check(asked.config_file);
    case 'd':
      return doctor(asked.config_file, asked.json);
    case 'k':
      return keygen(asked.operand);
    case 's':
      return serve_directory(asked.one_off, asked.listen, asked.operand);
    case 'S':
      return send_directly(asked.one_off, asked.operand, asked.command, asked.sums);
    default:
      return supervise(TRY(config::read(asked.config_file)));
  }
}

int run(int argc, char** argv) {
  Invocation asked;
  while (asked.action != '?') {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet.
    const int letter = ::getopt_long(argc, argv, "c:h", kOptions.data(), nullptr);
    if (letter == -1) break;
    asked.take(letter, optarg);
  }
  if (asked.action == '?' || optind != argc) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  const Result<> done = act(asked);
  if (!done) std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, done.error().message.c_str());
  return done ? 0 : 1;
}

}  // namespace
}  // namespace penstock

int main(int argc, char** argv) { return penstock::run(argc, argv); }
