#include "spool/dispatch/sender_mailbox.h"

#include "base/memory_file.h"

namespace penstock::spool {

SenderMailbox::SenderMailbox(const Meta& meta, Runtime& runtime, Alarm& dispatcher_alarm, SenderState& sender,
                             Inquiries& inquiries, const Blobs& blobs, Packs& packs)
    : spool_id_(meta.spool_id),
      runtime_(runtime),
      alarm_(dispatcher_alarm),
      sender_(sender),
      inquiries_(inquiries),
      blobs_(blobs),
      packs_(packs),
      mail_{.report = {.peer = {.id = meta.receiver_id, .address = meta.receiver_address}},
            .writer_id = meta.writer_id,
            .known_storage = meta.known_storage},
      next_writer_id_(runtime.random_bytes(meta.writer_id.size())) {}

SenderMailbox::Mail SenderMailbox::collect() {
  const Lock lock(mutex_);
  Mail mail{.report = mail_.report, .writer_id = mail_.writer_id, .known_storage = mail_.known_storage};
  mail.answers.swap(mail_.answers);
  return mail;
}

void SenderMailbox::hand_over(std::vector<Handoff> handoffs, const std::string& writer_id, bool wants_link) {
  const bool wanted_link = wants_link_.exchange(wants_link);
  const bool has_news = sender_.take_news();
  {
    const Lock lock(mutex_);
    for (Handoff& handoff : handoffs) {
      const Id id = handoff.operation.id;
      untaken_.push_back(id);
      handoffs_.emplace(id, std::move(handoff));
    }
    if (mail_.report.state != PeerState::connected || mail_.writer_id != writer_id) return_untaken();
  }
  if (has_news || wanted_link != wants_link || !handoffs.empty()) sender_.notify();
}

void SenderMailbox::return_untaken() {
  if (untaken_.empty()) return;
  for (const Id id : untaken_) {
    handoffs_.erase(id);
    mail_.answers.emplace_back(id, Outcome());
  }
  untaken_.clear();
  alarm_.ring_now();
}

/// One of release 1 has no id, so only its address tells whether this may be the same after an upgrade.
std::string SenderMailbox::last_receiver_for(const std::string& address) const {
  const Peer& last = mail_.report.peer;
  return last.id.empty() && last.address != address ? last.address : last.id;
}

Writer SenderMailbox::writer(const std::string& address) {
  const Lock lock(mutex_);
  return {mail_.writer_id, last_receiver_for(address), next_writer_id_};
}

void SenderMailbox::meet(const Peer& peer) {
  const Lock lock(mutex_);
  const std::string last = last_receiver_for(peer.address);
  mail_.report.peer = peer;
  if (last.empty() || last == peer.id || !peer.capabilities.has(Capability::fence)) return;
  mail_.writer_id = next_writer_id_;
  next_writer_id_ = runtime_.random_bytes(next_writer_id_.size());
}

Peer SenderMailbox::last_peer() {
  const Lock lock(mutex_);
  return mail_.report.peer;
}

std::string SenderMailbox::known_storage() {
  const Lock lock(mutex_);
  return mail_.known_storage;
}

void SenderMailbox::set_known_storage(std::string text) {
  const Lock lock(mutex_);
  mail_.known_storage = std::move(text);
  alarm_.ring_now();
}

void SenderMailbox::set_peer_state(PeerState state, std::string cause) {
  const Lock lock(mutex_);
  mail_.report.state = state;
  mail_.report.cause = std::move(cause);
  mail_.report.as_of_retry = sender_.retries();
  inquiries_.set_report(mail_.report);
  if (state != PeerState::connected) return_untaken();
  alarm_.ring_now();
}

std::vector<Operation> SenderMailbox::take() {
  std::vector<Operation> operations = inquiries_.take();
  const Lock lock(mutex_);
  operations.reserve(operations.size() + untaken_.size());
  for (const Id id : untaken_) operations.push_back(std::move(handoffs_.at(id).operation));
  untaken_.clear();
  return operations;
}

Result<Content> SenderMailbox::open(const Operation& operation) {
  if (std::optional<Content> content = inquiries_.content_of(operation.id)) return std::move(*content);
  Lock lock(mutex_);
  const Handoff& handoff = handoffs_.at(operation.id);
  Content content = handoff.content;
  const Id blob = handoff.blob;
  const PackSlot slot = handoff.slot;
  lock.unlock();
  if (content.data || content.memory) return content;
  if (operation.kind == OperationKind::file &&
      (!content.checksum || content.checksum->digest() != operation.digest)) {
    return fail(EBADMSG, "its block digests in the ledger are damaged");
  }
  if (slot) {
    content.data = TRY(packs_.open(slot.pack));
    content.offset = slot.offset;
  } else if (operation.size_bytes == 0) {
    content.data = std::make_shared<const Fd>(TRY(copy_to_memory(-1, {})));
  } else {
    content.data = std::make_shared<const Fd>(TRY(blobs_.open(blob, O_RDONLY)));
  }
  return content;
}

void SenderMailbox::finish(Id operation, Outcome outcome) {
  if (inquiries_.finish(operation, outcome)) return;
  const Lock lock(mutex_);
  const size_t erased = handoffs_.erase(operation);
  CHECK(erased == 1);
  mail_.answers.emplace_back(operation, std::move(outcome));
  alarm_.ring_now();
}

}  // namespace penstock::spool
