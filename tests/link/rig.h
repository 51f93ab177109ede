#pragma once

// Both ends of links on one event loop, over any transport.

#include <deque>
#include <functional>
#include <optional>

#include "link_support/memory_network.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {

using namespace std::chrono_literals;

enum class Wire { memory, tcp, fake_verbs, rdma };

/// The user of one link: it keeps what arrives.
struct End final : link::Link::Handler {
  explicit End(std::unique_ptr<link::Link> made) : link(std::move(made)) {}

  void on_message(link::Message message) override {
    ++received;
    if (consume) {
      consume(std::move(message));
    } else {
      inbox.push_back(std::move(message));
    }
  }
  void on_credit() override { ++credit_calls; }
  void on_closed(Error why) override {
    EXPECT_FALSE(cause) << "closed twice";
    cause = std::move(why);
  }

  std::unique_ptr<link::Link> link;
  std::function<void(link::Message)> consume;
  std::deque<link::Message> inbox;
  size_t received = 0;
  size_t credit_calls = 0;
  std::optional<Error> cause;
};

/// An endpoint with its dialer or its listener, and the links that it has made.
struct Node final : link::Dialer::Handler, link::Listener::Handler {
  void on_link(std::unique_ptr<link::Link> link) override {
    End& end = *ends.emplace_back(std::make_unique<End>(std::move(link)));
    if (starts_links) end.link->start(end);
  }
  void on_dial_failed(Error cause) override { failures.push_back(std::move(cause)); }
  void on_waiting() override { ++waiting_calls; }

  size_t strands() const {
    size_t count = 0;
    for (const link::Way& way : dialer->ways()) count += way.strands;
    return count;
  }

  End& end() const { return *ends.back(); }
  link::Message message(std::string commands, std::string_view payload = {}) const;
  void send(std::string commands, std::string_view payload = {}) const {
    end().link->send(message(std::move(commands), payload));
  }
  bool pools_full() const {
    return endpoint->send_pool().available() == endpoint->send_pool().count() &&
           endpoint->receive_pool().available() == endpoint->receive_pool().count();
  }

  std::unique_ptr<link::Endpoint> endpoint;
  std::unique_ptr<link::Dialer> dialer;
  std::unique_ptr<link::Listener> listener;
  std::vector<std::unique_ptr<End>> ends;
  std::vector<Error> failures;
  size_t waiting_calls = 0;
  bool starts_links = true;
};

inline std::string_view payload_of(const link::Message& message) {
  return text_of(message.buffer.payload().first(message.payload_bytes));
}

/// Small buffers, quick heartbeats, and deadlines that a loaded or emulated machine does not reach.
link::Settings test_settings();

size_t open_descriptors();

class FakeFabric;

/// Whatever a test does, it ends with every buffer back in its pool.
class Rig : public ::testing::Test {
 public:
  ~Rig() override;

 protected:
  explicit Rig(Wire wire);
  void SetUp() override;
  void TearDown() override;

  /// A memory endpoint ignores `other_loop`.
  Result<std::unique_ptr<link::Endpoint>> create_endpoint(link::Settings settings, link::Role role,
                                                          std::vector<link::Key> keys = {test_key()},
                                                          EventLoop* other_loop = nullptr);
  Node& receiver(const link::Settings& settings = test_settings(), std::vector<link::Key> keys = {test_key()},
                 uint16_t port = 0);
  /// A port that no other test and no outgoing connection takes while its listener is down.
  uint16_t claim_port();
  /// Starts dialling.
  Node& sender(uint16_t port, const link::Settings& settings = test_settings(), link::Key key = test_key());
  Node& sender(std::vector<link::Address> addresses, const link::Settings& settings = test_settings(),
               link::Key key = test_key());
  /// Returns once both ends have the link and all its credits.
  Node& linked_sender(Node& to, const link::Settings& settings = test_settings(), link::Key key = test_key());

  /// Runs the loop. Throws if it takes minutes.
  void run_until(const std::function<bool()>& done);
  void run_for(Duration duration);
  /// Sends `count` different messages of all sizes as fast as credits allow, and checks each as it arrives.
  void stream(Node& from, End& from_end, End& to_end, size_t count);

  const Wire wire_;
  std::string host_ = "127.0.0.1";
  /// For every endpoint whose settings name no more.
  size_t workers_ = 1;
  /// Leaves Settings::transport as the test set it.
  bool chooses_transport_ = false;
  std::unique_ptr<EventLoop> loop_ = must(EventLoop::create());
  MemoryNetwork network_{*loop_, 1};
  std::shared_ptr<FakeFabric> fabric_;
  std::vector<Fd> port_claims_;
  std::deque<Node> nodes_;
};

}  // namespace penstock::testing
