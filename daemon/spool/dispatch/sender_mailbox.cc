#include "spool/dispatch/sender_mailbox.h"

#include "base/text.h"

namespace penstock::spool {

SenderMailbox::SenderMailbox(Core& core, const Meta& meta)
    : core_(core),
      mail_{.met = {.id = meta.receiver_id, .address = meta.receiver_address}, .writer_id = meta.writer_id},
      next_writer_id_(random_bytes(meta.writer_id.size())) {}

SenderMailbox::Mail SenderMailbox::collect() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(mail_.answers, {}), mail_.peer, mail_.peer_cause,
          mail_.peer_as_of_retry,           mail_.met,  mail_.writer_id};
}

void SenderMailbox::hand_over(std::vector<Handoff> parcels, const std::string& writer_id, bool wants_link,
                              bool has_news) {
  has_news |= wants_link_.exchange(wants_link) != wants_link || !parcels.empty();
  {
    const std::lock_guard lock(mutex_);
    for (Handoff& parcel : parcels) {
      const Id id = untaken_.emplace_back(parcel.operation.id);
      parcels_.emplace(id, std::move(parcel));
    }
    if (mail_.peer != PeerState::connected || mail_.writer_id != writer_id) return_untaken();
  }
  if (has_news) notify();
}

void SenderMailbox::return_untaken() {
  for (const Id id : std::exchange(untaken_, {})) {
    parcels_.erase(id);
    mail_.answers.emplace_back(id, Outcome());
    core_.alarm.ring_within({});
  }
}

void SenderMailbox::notify() {
  const std::lock_guard lock(listener_mutex_);
  if (listener_) listener_();
}

void SenderMailbox::set_listener(std::function<void()> listener) {
  const std::lock_guard lock(listener_mutex_);
  listener_ = std::move(listener);
}

/// One of release 1 has no id, so only its address tells whether this may be the same after an upgrade.
std::string SenderMailbox::last_receiver_for(const std::string& address) const {
  const Peer& last = mail_.met;
  return last.id.empty() && last.address != address ? last.address : last.id;
}

Writer SenderMailbox::writer(const std::string& address) {
  const std::lock_guard lock(mutex_);
  return {mail_.writer_id, last_receiver_for(address), next_writer_id_};
}

void SenderMailbox::meet(const Peer& peer) {
  const std::lock_guard lock(mutex_);
  const std::string last = last_receiver_for(peer.address);
  mail_.met = peer;
  if (last.empty() || last == peer.id || !peer.capabilities.has(Capability::fence)) return;
  mail_.writer_id = std::exchange(next_writer_id_, random_bytes(next_writer_id_.size()));
}

void SenderMailbox::set_peer_state(PeerState state, std::string cause) {
  const std::lock_guard lock(mutex_);
  mail_.peer = state;
  mail_.peer_cause = std::move(cause);
  mail_.peer_as_of_retry = core_.traffic.retries;
  if (state != PeerState::connected) return_untaken();
  core_.alarm.ring_within({});
}

std::vector<Operation> SenderMailbox::take() {
  const std::lock_guard lock(mutex_);
  std::vector<Operation> operations;
  for (const Id id : std::exchange(untaken_, {})) operations.push_back(parcels_.at(id).operation);
  return operations;
}

Result<Content> SenderMailbox::open(const Operation& operation) {
  std::unique_lock lock(mutex_);
  const Handoff& parcel = parcels_.at(operation.id);
  Content content = parcel.content;
  const Id blob = parcel.blob;
  lock.unlock();
  if (content.data) return content;
  if (!content.checksum || content.checksum->digest() != operation.digest) {
    return fail(EBADMSG, "its block digests in the ledger are damaged");
  }
  content.data = std::make_shared<const Fd>(TRY(core_.store.open_blob(blob, O_RDONLY)));
  return content;
}

void SenderMailbox::finish(Id operation, Outcome outcome) {
  const std::lock_guard lock(mutex_);
  CHECK(parcels_.erase(operation) == 1);
  mail_.answers.emplace_back(operation, std::move(outcome));
  core_.alarm.ring_within({});
}

}  // namespace penstock::spool
