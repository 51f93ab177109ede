#include "library/direct_sender.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/text.h"
#include "common/control/paths.h"
#include "library/call.h"

namespace penstock::client {

DirectSender::DirectSender(const std::string& export_address, const DirectOptions& options, SumKinds sums,
                           const std::string& command) {
  std::vector<std::string> words = {protocol::daemon_program(), "--send-to",     export_address, "--with-key",
                                    options.key_file,           "--for-command", command};
  if (options.encrypt) words.emplace_back("--encrypt");
  for (const SumKind kind : sums.list()) words.push_back(fmt::format("--sum={}", penstock::to_string(kind)));
  or_throw(spawn(std::move(words)));
  if (const Result<> ready = await_socket(); !ready) {
    end();
    throw_error(ready.error());
  }
}

Result<> DirectSender::spawn(std::vector<std::string> words) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot create a socket");
  lifeline_ = Fd(ends[0]);
  const Fd its_end(ends[1]);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, its_end.get(), standard);
  const int code = ::posix_spawnp(&process_, words.front().c_str(), &actions, nullptr,
                                  argument_vector(words).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code == 0) return {};
  return fail(code, "cannot run {}: {}. Install it beside penstock.", printable(words.front()),
              errno_text(code));
}

Result<> DirectSender::await_socket() {
  std::string line;
  const Instant deadline = protocol::after(kAnswerTimeout);
  for (std::array<std::byte, 512> piece{}; !line.ends_with('\n');) {
    const std::optional<size_t> count = TRY(read_within(lifeline_.get(), piece, kAnswerTimeout));
    if (count == 0 || protocol::has_passed(deadline))
      return fail(EPROTO, "penstockd has not started. Install the one that belongs to this release.");
    line += text_of(Bytes(piece).first(count.value_or(0)));
  }
  line.pop_back();
  if (!protocol::is_private_socket(line)) return fail(EINVAL, "{}", printable_message(line));
  socket_ = std::move(line);
  return {};
}

void DirectSender::end() {
  // A child that the program has forked meanwhile would keep it open.
  ::shutdown(lifeline_.get(), SHUT_RDWR);
  while (::waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace penstock::client
