#include "app/one_off.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "app/output.h"
#include "base/fd.h"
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
  TRY(say(fmt::format("serving {} as {}\n", printable(exported.path),
                      printable(address_of(options.listen, exported.name)))));
  int number = 0;
  ::sigwait(&signals, &number);
  return {};
}

Result<> serve_client(const std::string& socket) {
  TRY(say(socket + '\n'));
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

/// As close_range(2), which came with Linux 5.9.
Result<> close_inherited_descriptors() {
  std::vector<int> open;
  TRY(list_directory(TRY(open_path("/proc/self/fd", O_RDONLY | O_DIRECTORY)).get(),
                     [&](const std::string& name) {
                       std::from_chars(name.data(), name.data() + name.size(), open.emplace_back());
                       return true;
                     }));
  for (const int fd : open) {
    if (fd > STDERR_FILENO) ::close(fd);
  }
  return {};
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
  TRY(close_inherited_descriptors());
  prepare_process();
  // It follows its client, and not the terminal.
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_IGN);
  log::set_level(log::Level::error);
  const Result<> ran = run_direct_sender(settings, address, command, sums);
  return ran ? ran : say(ran.error().message + '\n');
}

}  // namespace penstock
