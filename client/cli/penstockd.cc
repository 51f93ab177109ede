// Keys, checks and receiving are the daemon's knowledge, so its program, which lies beside this one, does
// that work.

#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "common/control/paths.h"

namespace penstock::cli {
namespace {

[[noreturn]] void become_penstockd(std::vector<std::string> words) {
  const std::string program = protocol::daemon_program();
  words.insert(words.begin(), "penstock");  // Its errors then name the command that was typed.
  ::execvp(program.c_str(), argument_vector(words).data());
  const int code = errno;
  throw client::Error(code, fmt::format("cannot run {}: {}. Install it beside penstock.", printable(program),
                                        errno_text(code)));
}

}  // namespace

Exit run_keygen(const Arguments& arguments) { become_penstockd({"--keygen", arguments.paths.front()}); }

Exit run_doctor(const Arguments& arguments) {
  std::vector<std::string> words = {"--doctor"};
  if (!arguments.config.empty()) words.push_back("--config=" + arguments.config);
  if (arguments.json) words.emplace_back("--json");
  become_penstockd(std::move(words));
}

Exit run_serve(const Arguments& arguments) {
  std::vector<std::string> words = {"--serve", arguments.paths.front(), "--with-key", arguments.key_file};
  if (!arguments.listen.empty()) words.push_back("--listen=" + arguments.listen);
  if (arguments.encrypt) words.emplace_back("--encrypt");
  become_penstockd(std::move(words));
}

}  // namespace penstock::cli
