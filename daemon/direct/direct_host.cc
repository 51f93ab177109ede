#include "direct/direct_host.h"

#include <chrono>
#include <thread>

#include "base/text.h"
#include "control/server.h"
#include "direct/commands.h"

namespace penstock::direct {
namespace {

/// The sender of a command that has just been interrupted ends within this.
constexpr Duration kPatienceWithPredecessor = std::chrono::seconds(1);

class DirectHost final : public control::Host {
 public:
  explicit DirectHost(DirectMount& mount) : mount_(mount) {}

  std::vector<control::ServedMount*> mounts() override { return {&mount_}; }
  control::Snapshot snapshot(const spool::Caller& /*caller*/) override { return {}; }
  bool draining() const override { return false; }
  std::vector<control::StraySpool> stray_spools() const override { return {}; }
  void give_up_stray_spools(const std::string& /*mount*/) override {}
  Result<> acknowledge_exports() override { return needs_a_mount(); }

  std::optional<Result<>> serve_own(control::Exchange& exchange,
                                    control::ReceivedRequest& received) override {
    switch (received.request.command()) {
      case protocol::Request::MAKE:
      case protocol::Request::SET_ATTRIBUTES:
        return serve_names(exchange, mount_, received.request);
      case protocol::Request::BROWSE:
        return serve_browse(exchange, mount_, received.request);
      case protocol::Request::PUT_STREAM:
        return serve_stream(exchange, mount_, received);
      default:
        return std::nullopt;
    }
  }

 private:
  DirectMount& mount_;
};

std::string private_socket(std::string_view kind, const std::string& id) {
  return '\0' + fmt::format("penstock-{}-{}", kind, to_hex(id));
}

/// Two senders with one writer id would keep ending each other's links.
Result<Fd> claim(const std::string& writer_id) {
  const Instant deadline = steady_time() + kPatienceWithPredecessor;
  while (true) {
    Result<Fd> claimed = control::bind_socket(private_socket("writer", writer_id));
    if (claimed || steady_time() > deadline) return claimed;
    std::this_thread::sleep_for(kPatienceWithPredecessor / 50);
  }
}

}  // namespace

Result<> run_sender(Options options, const std::function<Result<>(const std::string& socket)>& serve) {
  const size_t id_bytes = options.writer_id.size();
  const Result<Fd> claimed = claim(options.writer_id);
  DirectMount mount(std::move(options.address), claimed ? options.writer_id : random_bytes(id_bytes),
                    options.sums);
  TRY(mount.start(std::move(options.send)));
  DirectHost host(mount);
  const std::string socket = private_socket("sender", random_bytes(id_bytes));
  const std::unique_ptr<control::Server> server = TRY(control::Server::bind(socket));
  TRY(server->start(host));
  Result<> served = serve(socket);
  mount.begin_closing();
  return served;
}

}  // namespace penstock::direct
