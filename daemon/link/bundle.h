#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/buffer_pool.h"
#include "base/result.h"
#include "link/context.h"
#include "link/handshake.h"
#include "link/inbox.h"
#include "link/link.h"

namespace penstock::link {

/// What a dialer wants to know of one strand.
struct StrandWatch {
  ByteMeter sent_bytes;
  /// Its failure is what has ended the link. Not called for a link that has room for no other strand.
  std::function<void(const Error&)> on_broken;
};

/// Makes a link of `handshake`, which is ready, with room for `strands`. It takes a window, which must be
/// free.
std::unique_ptr<Link> open_link(Context& context, Handshake& handshake, LinkId id, size_t strands,
                                StrandWatch watch = {});

/// A link over several connections, its strands, which join it one by one. Messages take the strands in turn
/// and carry a number, by which the other end restores their order. Nothing is sent twice: a strand that
/// breaks may have lost a message, so it ends the link.
///
/// Context::bundles lists it for as long as strands may join.
class Bundle final : public Link {
 public:
  Bundle(Context& context, LinkId id, size_t strands, std::vector<Buffer> window);
  ~Bundle() override { context_.bundles.erase(id_); }

  /// Whether the connection of `handshake`, which is ready, can become a strand.
  Result<> has_room_for(const Handshake& handshake) const;
  void add(Handshake& handshake, StrandWatch watch = {});

  void start(Handler& handler) override { inbox_.start(handler); }
  size_t credits() const override;
  void send(Message message) override;
  void close() override;
  size_t max_payload_bytes() const override { return max_payload_bytes_; }
  Transport transport() const override { return transport_; }
  std::string peer_address() const override { return peer_address_; }
  std::string key_name() const override { return key_name_; }

 private:
  struct Strand final : Handler {
    explicit Strand(Bundle& owner) : bundle(owner) {}
    void on_message(Message message) override { bundle.on_message(*this, std::move(message)); }
    void on_credit() override { bundle.on_credit(*this); }
    void on_closed(Error cause) override { bundle.on_closed(*this, cause); }

    Bundle& bundle;
    std::unique_ptr<Link> link;
    std::function<void(const Error&)> on_broken;
    /// A dialer may give up on a connection that the listener has admitted. It has then sent nothing on it.
    bool is_confirmed = false;
  };

  void on_message(Strand& strand, Message message);
  void on_credit(Strand& strand);
  void on_closed(Strand& strand, const Error& cause);
  void stop_growing();
  void let_go();

  Context& context_;
  const LinkId id_;
  const size_t most_strands_;
  const size_t strand_buffers_;
  std::vector<Buffer> reserve_;  ///< For the strands that have yet to join.
  std::list<Strand> strands_;    ///< The one whose turn it is comes first.

  // Those of the first strand.
  size_t max_payload_bytes_ = 0;
  Transport transport_ = Transport::tcp;
  std::string peer_address_;
  std::string key_name_;

  uint64_t next_to_send_ = 0;
  uint64_t next_to_deliver_ = 0;
  std::map<uint64_t, Message> early_;  ///< They hold their credits, which bounds them.
  std::optional<Error> goodbye_;       ///< From the first strand on which the peer has said it.
  Inbox inbox_;
};

}  // namespace penstock::link
