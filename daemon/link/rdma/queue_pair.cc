#include "link/rdma/queue_pair.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "base/log.h"
#include "base/units.h"
#include "link/rdma/errors.h"
#include "link/rdma/ports.h"

namespace penstock::link::rdma {
namespace {

/// Twice the default window. Whatever a larger window adds waits in the backlog.
constexpr uint32_t kSendDepth = 32;
/// Room for two of the largest frames without payload, or thousands of the usual ones.
constexpr size_t kSessionRingBytes = round_up(2 * (kHeadBytes + kMaxRecordBytes), 4 * kKiB);

/// The queue is in the work request's id, because a failed completion has no valid opcode.
enum Queue : uint64_t { kSendQueue = 1, kReceiveQueue = 2 };

ibv_sge describe(MutableBytes memory, uint32_t key) {
  return {reinterpret_cast<uintptr_t>(memory.data()), static_cast<uint32_t>(memory.size()), key};
}

}  // namespace

Result<std::unique_ptr<QueuePair>> QueuePair::create(const Verbs& verbs, rdma_cm_id* id,
                                                     std::shared_ptr<Device> device, Context& context) {
  ibv_port_attr port{};
  if (const int code = verbs.query_port(id->verbs, id->port_num, &port))
    return call_failure("query the port", code);
  constexpr size_t kLeastBytes = kHeadBytes + kMinPayloadBytes + kMaxRecordBytes;
  if (port.max_msg_sz < kLeastBytes) {
    return fail(EMSGSIZE, "the RDMA device {} carries messages of {} at most, and {} are needed. Use TCP.",
                id->verbs->device->name, format_bytes(port.max_msg_sz), format_bytes(kLeastBytes));
  }
  std::unique_ptr<QueuePair> pair(new QueuePair(verbs, id, std::move(device), context));
  pair->max_frame_bytes_ = port.max_msg_sz;
  pair->mtu_bytes_ = mtu_of(*id->verbs, port);
  pair->handshake_in_ = TRY(Ring::create(verbs, *pair->device_, kMaxHandshakeBytes));
  pair->handshake_out_ = TRY(Ring::create(verbs, *pair->device_, kMaxHandshakeBytes));
  TRY(pair->create_queues());
  return pair;
}

Result<> QueuePair::create_queues() {
  completion_channel_ = {verbs_.create_comp_channel(id_->verbs), verbs_.destroy_comp_channel};
  if (!completion_channel_) return call_failure("create a completion channel", errno);
  TRY(set_nonblocking(fd()));

  // Room for every request to complete at once, as they do when the connection breaks.
  const auto receive_depth = static_cast<uint32_t>(context_.layout.link_buffers);
  const auto entries = static_cast<int>(kSendDepth + receive_depth);
  completions_ = {verbs_.create_cq(id_->verbs, entries, &fault_, completion_channel_.get(), 0),
                  verbs_.destroy_cq};
  if (!completions_) return call_failure("create a completion queue", errno);
  if (const int code = ibv_req_notify_cq(completions_.get(), 0)) return call_failure("arm a queue", code);

  ibv_qp_init_attr attributes{
      .qp_context = &fault_,
      .send_cq = completions_.get(),
      .recv_cq = completions_.get(),
      .cap = {.max_send_wr = kSendDepth, .max_recv_wr = receive_depth, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC,
      .sq_sig_all = 1};
  if (verbs_.create_qp(id_, device_->domain(), &attributes) != 0)
    return call_failure("create a queue pair", errno);
  return {};
}

QueuePair::~QueuePair() {
  if (id_->qp == nullptr) return;
  verbs_.disconnect(id_);  // Fails harmlessly if it never connected.
  // On iWARP a disconnect only begins a graceful close.
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  verbs_.modify_qp(id_->qp, &attributes, IBV_QP_STATE);
  // Not rdma_destroy_qp(), which hides the outcome.
  if (const int code = verbs_.destroy_qp(std::exchange(id_->qp, nullptr))) {
    log::error("{}", call_failure("destroy a queue pair", code).value().message);
  }
}

std::vector<Buffer> QueuePair::surrender() {
  std::vector<Buffer> buffers;
  for (std::deque<Posted>* const queue : {&sends_, &receives_}) {
    for (Posted& posted : std::exchange(*queue, {})) {
      if (posted.buffer) buffers.push_back(std::move(posted.buffer));
    }
  }
  backlog_.clear();
  return buffers;
}

Result<> QueuePair::open() {
  session_out_ = TRY(Ring::create(verbs_, *device_, kSessionRingBytes));
  return {};
}

Result<> QueuePair::post_receive(Buffer buffer) {
  Ring* const ring = buffer ? nullptr : handshake_in_.get();
  MutableBytes memory = buffer ? frame_space(buffer) : ring->take(kMaxHandshakeBytes);
  CHECK(!memory.empty());
  memory = memory.first(std::min(memory.size(), max_frame_bytes_));
  ibv_sge piece = describe(memory, buffer ? device_->receive_key() : ring->key());
  ibv_recv_wr request{.wr_id = kReceiveQueue, .sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int code = ibv_post_recv(id_->qp, &request, &refused)) return call_failure("post a buffer", code);
  receives_.push_back({memory, std::move(buffer), ring});
  return {};
}

Result<> QueuePair::send(OutgoingFrame frame) {
  CHECK(frame.head().frame_bytes() <= max_frame_bytes_);
  backlog_.push_back(std::move(frame));
  return post_backlog();
}

Result<> QueuePair::post_backlog() {
  while (!backlog_.empty() && sends_.size() < kSendDepth) {
    OutgoingFrame& frame = backlog_.front();
    const Head head = frame.head();
    Ring* ring = nullptr;
    if (!frame.buffer) ring = (frame.kind == FrameKind::session ? session_out_ : handshake_out_).get();
    const MutableBytes memory = ring != nullptr ? ring->take(head.frame_bytes())
                                                : frame_space(frame.buffer).first(head.frame_bytes());
    if (memory.empty()) break;
    std::ranges::copy(encode(head), memory.begin());
    std::ranges::copy(bytes_of(frame.records), memory.last(head.record_bytes).begin());

    ibv_sge piece = describe(memory, ring != nullptr ? ring->key() : device_->send_key());
    ibv_send_wr request{.wr_id = kSendQueue, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* refused = nullptr;
    if (const int code = ibv_post_send(id_->qp, &request, &refused))
      return call_failure("post a message", code);
    sends_.push_back({memory, std::move(frame.buffer), ring});
    backlog_.pop_front();
  }
  return {};
}

// Credits bound the loop: the peer gets new ones only after this has returned.
Result<> QueuePair::poll(const std::function<void(IncomingFrame)>& on_frame) {
  ibv_cq* notified = nullptr;
  void* ignored = nullptr;
  if (verbs_.get_cq_event(completion_channel_.get(), &notified, &ignored) == 0) {
    verbs_.ack_cq_events(notified, 1);
    // Before polling: a notification covers only what completes after it was asked for.
    if (const int code = ibv_req_notify_cq(notified, 0)) return call_failure("arm a queue", code);
  } else if (errno != EAGAIN && errno != EINTR) {
    return call_failure("read a completion event", errno);
  }

  Result<> outcome;
  bool only_flushed = false;
  std::array<ibv_wc, 16> batch;
  for (int count = 0; (count = ibv_poll_cq(completions_.get(), batch.size(), batch.data())) != 0;) {
    if (count < 0) return outcome ? call_failure("poll a completion queue", EIO) : outcome;
    for (const ibv_wc& completion : std::span(batch).first(count)) {
      if (completion.status == IBV_WC_SUCCESS) {
        if (outcome) outcome = complete(completion, on_frame);
        continue;
      }
      context_.count_completion_error(status_name(completion.status));
      // A flush is only a consequence, and the other queue's may come ahead of the cause.
      if (outcome || (only_flushed && completion.status != IBV_WC_WR_FLUSH_ERR)) {
        only_flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
        outcome = fail(completion_error(completion.status, completion.vendor_err));
      }
    }
  }
  return outcome ? post_backlog() : outcome;
}

Result<> QueuePair::complete(const ibv_wc& completion, const std::function<void(IncomingFrame)>& on_frame) {
  std::deque<Posted>& queue = completion.wr_id == kSendQueue ? sends_ : receives_;
  CHECK(!queue.empty());
  Posted done = std::move(queue.front());
  queue.pop_front();
  if (done.ring != nullptr) done.ring->release_oldest();
  if (completion.wr_id == kSendQueue) return {};

  Bytes bytes = done.memory.first(std::min<size_t>(completion.byte_len, done.memory.size()));
  std::string copy;
  if (done.ring != nullptr) {  // The handler may post this room again while it still reads the frame.
    copy = text_of(bytes);
    bytes = bytes_of(copy);
  }
  on_frame(TRY(parse_frame(bytes, std::move(done.buffer))));
  return {};
}

}  // namespace penstock::link::rdma
