#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "control/host.h"
#include "direct/direct_jobs.h"
#include "direct/direct_outbox.h"
#include "send/sender.h"
#include "spool/api/options.h"

namespace penstock::direct {

/// One export, which the control socket serves as if it were mounted at its penstock:// address. It can put,
/// get and compare, and refuses all that needs a spool.
class DirectMount final : public control::ServedMount, public spool::Admin {
 public:
  DirectMount(std::string address, std::string writer_id, SumKinds sums)
      : address_(std::move(address)), sums_(sums), outbox_(std::move(writer_id)) {}
  ~DirectMount() override { outbox_.wind_up(); }

  Result<> start(send::Options options);
  /// Ends the calls that wait for the peer and have no client to look after.
  void begin_closing() { is_closing_ = true; }

  DirectOutbox& outbox() { return outbox_; }
  SumKinds sums() const { return sums_; }

  const std::string& path() const override { return address_; }
  dev_t device() const override { return 0; }
  const std::vector<std::string>& hold_patterns() const override { return defaults_.hold; }
  const std::vector<std::string>& marker_patterns() const override { return defaults_.markers; }
  spool::Admin& admin() override { return *this; }
  std::vector<std::string> obstacles() override;

  std::unique_ptr<spool::Jobs> jobs(const spool::Caller& caller) override;
  Result<std::unique_ptr<spool::Get>> get(const spool::Caller& caller, const std::string& path) override;
  Result<std::unique_ptr<spool::Comparison>> compare(const spool::Caller& caller,
                                                     std::vector<Stamp> stamps) override;

  // Without a spool, nothing is staged, hidden or stuck.
  Result<> await_closes() override { return {}; }
  Result<> check_hides_nothing() const override { return {}; }
  std::optional<control::Stall> stall() override { return std::nullopt; }
  control::Figures figures(const spool::Caller&) override { return {}; }
  void probe_lock() override {}
  void probe_round() override {}

  // NOLINTBEGIN(readability-named-parameter)
  using Caller = spool::Caller;
  using Wait = Result<std::unique_ptr<spool::Wait>>;
  Result<bench::Report> bench(uint64_t, const GoOn&) override { return needs_a_mount(); }
  Result<spool::Summary> summary(const Caller&) override { return needs_a_mount(); }
  Result<> list(const Caller&, const std::string&, std::optional<spool::FileState>,
                const std::function<bool(const spool::FileReport&)>&) override {
    return needs_a_mount();
  }
  Wait wait(const Caller&, const std::vector<std::string>&) override { return needs_a_mount(); }
  Wait wait_strictly(const Caller&, const std::vector<std::string>&) override { return needs_a_mount(); }
  Result<uint64_t> publish(const Caller&, const std::string&) override { return needs_a_mount(); }
  Result<uint64_t> discard(const Caller&, const std::string&) override { return needs_a_mount(); }
  Result<uint64_t> forget(const Caller&, const std::string&) override { return needs_a_mount(); }
  Result<uint64_t> retry(const Caller&, const std::string&) override { return needs_a_mount(); }
  Result<uint64_t> forget_older_than(const Caller&, const std::string&, Duration) override {
    return needs_a_mount();
  }
  Result<> set_paused(const Caller&, bool) override { return needs_a_mount(); }
  Result<> acknowledge_power_cut(const Caller&) override { return needs_a_mount(); }
  // NOLINTEND(readability-named-parameter)

 private:
  const std::string address_;
  const SumKinds sums_;
  const spool::Options defaults_;
  std::atomic<bool> is_closing_ = false;
  DirectOutbox outbox_;
  std::unique_ptr<send::Sender> sender_;
};

}  // namespace penstock::direct
