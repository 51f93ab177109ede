#include "app/one_off.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "common/control/frame_socket.h"
#include "common/control/paths.h"
#include "direct/direct_host.h"
#include "receive/export/node_identity.h"
#include "receive/receiver.h"

namespace penstock {
namespace {

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  protocol::raise_descriptor_limit();
}

Result<> announce(const std::string& line) {
  if (std::fwrite(line.data(), 1, line.size(), stdout) == line.size() && std::puts("") >= 0 &&
      std::fflush(stdout) == 0)
    return {};
  return fail_errno("cannot write the output");
}

/// As a sender would write it.
std::string address_of(link::Address listen, const std::string& export_name) {
  std::array<char, 256> host{};
  if ((listen.host == "0.0.0.0" || listen.host == "::") && ::gethostname(host.data(), host.size() - 1) == 0)
    listen.host = host.data();
  return fmt::format("{}{}/{}", protocol::kAddressScheme, link::to_string(listen), export_name);
}

Result<> receive_until_signal(receive::Options options) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT}) sigaddset(&signals, number);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);  // Not under nohup.
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::unique_ptr<receive::Receiver> receiver = TRY(receive::Receiver::start(options));
  options.listen.port = receiver->port();
  const receive::ExportOptions& exported = options.exports.front();
  TRY(announce(fmt::format("serving {} as {}", printable(exported.path),
                           printable(address_of(options.listen, exported.name)))));
  int number = 0;
  ::sigwait(&signals, &number);
  return {};
}

Result<> serve_client(const std::string& socket) {
  TRY(announce(socket));
  for (char byte = 0; ::read(STDIN_FILENO, &byte, 1) != 0 && errno == EINTR;) errno = 0;
  return {};
}

Result<> run_direct_sender(const config::OneOff& settings, const std::string& address,
                           const std::string& command, SumKinds sums) {
  if (!protocol::is_address(address)) return fail(EINVAL, "{} is no address", printable(address));
  const config::Config config =
      TRY(config::for_sending(settings, address.substr(protocol::kAddressScheme.size())));
  direct::Options options{.address = address, .sums = sums, .send = config.mounts.front().send};
  options.send.keys = TRY(config::load_keys(config));
  // Its claim on the id holds only in its own network namespace.
  std::error_code unknown;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", unknown);
  options.writer_id = TRY(receive::hash_on_node({network, std::to_string(::geteuid()), command}));
  return direct::run_sender(std::move(options), serve_client);
}

}  // namespace

Result<> serve_directory(const config::OneOff& settings, const std::string& listen,
                         const std::string& directory) {
  prepare_process();
  const config::Config config = TRY(config::for_serving(settings, listen, directory));
  receive::Options options = *config.receive;
  options.keys = TRY(config::load_keys(config));

  const char* const chosen = ::secure_getenv("TMPDIR");
  std::string state =
      join_path(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp", "penstock-serve-XXXXXX");
  if (::mkdtemp(state.data()) == nullptr)
    return fail(errno, "cannot create {}: {}. Set TMPDIR to a directory that you may write to.",
                printable(state), errno_text(errno));
  options.state_directory = state;
  Result<> served = receive_until_signal(std::move(options));
  std::error_code left_behind;
  std::filesystem::remove_all(state, left_behind);
  return served;
}

Result<> send_directly(const config::OneOff& settings, const std::string& address, const std::string& command,
                       SumKinds sums) {
  // It must not keep open a pipe of the client's, whose end somebody is waiting for.
  ::syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
  prepare_process();
  // It follows its client, and not the terminal.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  log::set_level(log::Level::error);
  const Result<> ran = run_direct_sender(settings, address, command, sums);
  return ran ? ran : announce(ran.error().message);
}

}  // namespace penstock
