#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "link/address.h"
#include "link/endpoint.h"
#include "link/link.h"
#include "send/sender.h"
#include "wire/messages.h"

namespace penstock::send {

/// A greeting under a writer id of its own, which displaces no sender's link.
wire::Hello make_visitors_hello(const Options& options, Runtime& runtime);

/// One link for a question, beside those that carry files. It is not made again if it fails. It belongs to
/// the endpoint's loop.
class Visit final : private link::Dialer::Handler, private link::Link::Handler {
 public:
  enum class Manner {
    brief,        ///< One connection.
    trying_path,  ///< The same, but the greeting fills a buffer, as a file would.
    striped,      ///< As many connections as a sender would have.
  };

  /// `changed` is called with each news. It should only schedule work.
  Visit(link::Endpoint& endpoint, std::vector<link::Address> addresses, wire::Hello hello,
        std::function<void()> changed, Manner manner = Manner::brief);
  ~Visit() override;

  const wire::Hello& hello() const { return hello_; }
  const link::Dialer& dialer() const { return *dialer_; }
  bool waits_in_line() const { return waits_in_line_; }
  /// Why there is no link, or no more.
  const std::optional<Error>& failure() const { return failure_; }
  /// Whether that is what the receiver has said, and no fault of the link.
  bool was_refused() const { return was_refused_; }
  const std::optional<wire::Welcome>& welcome() const { return welcome_; }

  // After the welcome:
  link::Link& link() const { return *link_; }
  /// Sends `request` as soon as there is a credit. One at a time.
  void ask(wire::Request request);
  const std::optional<wire::Answer>& answer() const { return answer_; }

 private:
  void on_link(std::unique_ptr<link::Link> link) override;
  void on_dial_failed(Error cause) override;
  void on_message(link::Message message) override;
  void on_credit() override;
  void on_closed(Error cause) override;

  Result<> handle(const link::Message& message);

  link::Endpoint& endpoint_;
  const wire::Hello hello_;
  const std::function<void()> changed_;
  std::optional<link::Message> unsent_;
  const Manner manner_;
  bool waits_in_line_ = false;
  std::optional<Error> failure_;
  bool was_refused_ = false;
  std::optional<wire::Welcome> welcome_;
  std::optional<wire::Answer> answer_;
  std::unique_ptr<link::Dialer> dialer_;
  std::unique_ptr<link::Link> link_;
};

/// Asks a receiver whether it sees the witness that another keeps for the visitor who sent `hello`.
wire::Request make_witness_request(const wire::Hello& hello);

/// The error for `address`, whose witness the receiver at `other` does not see.
Error other_storage(const std::string& address, const std::string& other);

}  // namespace penstock::send
