#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace penstock::link::rdma {
struct Verbs;
}

namespace penstock::testing {

/// One RDMA device, looped back, that forgives nothing which mlx5 or siw would punish. Breaking one of its
/// rules fails the test, and so does any object that is left when it is destroyed. One exists at a time.
///
/// - A message larger than the port's limit or than the posted buffer, or with no buffer posted, is an error.
/// - A send's slot is free only once its completion was polled, and its memory must not change until then.
/// - Received bytes appear only when their completion is polled. Posted buffers are overwritten at the end.
/// - A completion queue must not overflow; a notification comes once, and only for later completions.
/// - A failed completion has rubbish in every field that is undefined.
/// - Private data is limited, padded with zeros, and gone once the event is acknowledged.
/// - Retry counts of 7, READ resources and remote access are refused; the ACK timeout must be set in time.
/// - Every event is acknowledged, and objects are destroyed in order; queue pairs not on the test's thread.
/// - Nor is a route resolved or a connection requested there. Nothing listens at a loopback address.
/// - The path's MTU is the dialer's, and a packet that is larger than the listener's is never answered.
class FakeFabric {
 public:
  struct Behaviour {
    uint32_t max_message_bytes = 1U << 30;
    /// Posts fail with a negative errno, a disconnect flushes nothing, and the dialer must send first.
    bool iwarp = false;
    /// The listener's side hears ESTABLISHED only after rdma_notify().
    bool loses_last_handshake_packet = false;
    /// Sends and connection requests get no answer.
    bool blackhole = false;
    /// ibv_destroy_qp() waits until this is cleared.
    bool destroy_blocks = false;
    /// Registration is charged against RLIMIT_MEMLOCK.
    bool limits_locked_memory = false;
    bool port_down = false;
    /// The device is one like EFA.
    bool lacks_rdma_cm = false;
    /// Of the interface at the listener's end. The dialer's is 4096.
    size_t listener_mtu_bytes = 4096;
    /// This many connection requests are lost.
    size_t lost_requests = 0;
    /// The peer's kernel rejects each request with this status, unless it is 0.
    int kernel_rejects_with = 0;
    /// rdma_resolve_route(), or rdma_connect(), waits until this is cleared.
    bool route_blocks = false;
    bool connect_blocks = false;
    /// This many calls that can fail succeed, and the next one fails.
    std::optional<size_t> calls_until_failure;
  };

  /// The one address that does not belong to the device.
  static constexpr const char* kNoDeviceHost = "127.0.0.2";
  /// The one that counts as loopback. TCP needs the others to be that too.
  static constexpr const char* kLoopbackHost = "127.0.0.3";

  FakeFabric();
  FakeFabric(const FakeFabric&) = delete;
  FakeFabric& operator=(const FakeFabric&) = delete;
  ~FakeFabric();

  static const link::rdma::Verbs& verbs();

  /// Thread-safe, like all that follow.
  void change(const std::function<void(Behaviour&)>& edit);
  Behaviour behaviour() const;

  /// Each queue pair with a send under way fails it with `status` (an ibv_wc_status) and flushes the rest.
  void fail_sends(int status, uint32_t vendor_code);
  /// Each queue pair breaks with an asynchronous event, and flushes.
  void break_queue_pairs();
  /// Every id on the device gets DEVICE_REMOVAL, and its queues fall silent without a flush.
  void remove_device();
  void add_device();
  /// Every id on the device gets ADDR_CHANGE.
  void change_address();
  /// Replaces the private data of the next connection request.
  void forge_next_request(std::string private_data);

  size_t objects() const;
  size_t queue_pairs() const;
  /// Connections on which the listener has yet to hear ESTABLISHED.
  size_t half_established() const;
  size_t blocked_calls() const;
  size_t largest_message_bytes() const;
  /// The type of service of the latest id that set one.
  int traffic_class() const;
};

}  // namespace penstock::testing
