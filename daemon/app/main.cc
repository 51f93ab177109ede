// penstockd: the command line.

#include <getopt.h>

#include <array>
#include <cstdio>
#include <string>

#include "app/doctor.h"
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

constexpr std::array<option, 7> kOptions = {{{"config", required_argument, nullptr, 'c'},
                                             {"check", no_argument, nullptr, 't'},
                                             {"doctor", no_argument, nullptr, 'd'},
                                             {"keygen", required_argument, nullptr, 'k'},
                                             {"help", no_argument, nullptr, 'h'},
                                             {"version", no_argument, nullptr, 'V'},
                                             {}}};

Result<> say(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    return fail_errno("cannot write the output");
  return {};
}

Result<> check(const std::string& file) {
  config::Config config = TRY(config::read(file));
  TRY(config::resolve_places(config));
  TRY(config::load_keys(config));
  return say(config::describe(config));
}

Result<> doctor(const std::string& file) {
  size_t failures = 0;
  Result<> said;
  examine(file, [&](const Finding& finding) {
    constexpr std::array kGrades = {"ok", "warn", "FAIL"};
    if (finding.grade == Finding::Grade::failure) ++failures;
    if (!said) return;
    said = say(fmt::format("{:<5} {:<9} {}\n", kGrades.at(static_cast<size_t>(finding.grade)), finding.check,
                           finding.message));
  });
  return failures == 0 ? said : fail(EINVAL, "{} of the checks failed", failures);
}

Result<> keygen(const std::string& file) {
  TRY(link::generate_key_file(file));
  return say(fmt::format("Wrote {}. Copy it to the other end, and keep it private.\n", printable(file)));
}

Result<> act(int action, const std::string& config_file, const std::string& key_file) {
  switch (action) {
    case 'h':
      return say(kUsage);
    case 'V':
      return say("penstockd " PENSTOCK_VERSION "\n");
    case 't':
      return check(config_file);
    case 'd':
      return doctor(config_file);
    case 'k':
      return keygen(key_file);
    default:
      return supervise(TRY(config::read(config_file)));
  }
}

int run(int argc, char** argv) {
  std::string config_file = config::kDefaultFile;
  std::string key_file;
  int action = 0;
  while (action != '?') {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread yet.
    const int letter = ::getopt_long(argc, argv, "c:h", kOptions.data(), nullptr);
    if (letter == -1) break;
    if (letter == 'k') key_file = optarg;
    if (letter == 'c') config_file = optarg;
    if (letter != 'c') action = letter;
  }
  if (action == '?' || optind != argc) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  const Result<> done = act(action, config_file, key_file);
  if (!done) std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, done.error().message.c_str());
  return done ? 0 : 1;
}

}  // namespace
}  // namespace penstock

int main(int argc, char** argv) { return penstock::run(argc, argv); }
