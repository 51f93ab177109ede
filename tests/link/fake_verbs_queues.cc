// The fake device's memory regions, completion queues and queue pairs.

#include <sys/resource.h>

#include <algorithm>
#include <cstring>

#include "fake_verbs_state.h"

namespace penstock::testing::fake {
namespace {

constexpr uint32_t kFlushVendorCode = 0xf9;

void complete(Pair& pair, Completion completion) {
  auto& queue = *static_cast<Queue*>(completion.is_send ? pair.send_cq : pair.recv_cq);
  EXPECT_LT(queue.entries.size(), static_cast<size_t>(queue.cqe)) << "the completion queue overflows";
  queue.entries.push_back(std::move(completion));
  if (std::exchange(queue.armed, false)) static_cast<CompletionChannel*>(queue.channel)->events.push(&queue);
}

Request take_first(std::deque<Request>& requests) {
  Request first = std::move(requests.front());
  requests.pop_front();
  return first;
}

MutableBytes registered_memory(const Pair& pair, const ibv_sge& piece) {
  const auto region = fabric->regions.find(piece.lkey);
  CHECK(region != fabric->regions.end() && region->second->pd == pair.pd);
  const MutableBytes all(static_cast<std::byte*>(region->second->addr), region->second->length);
  const size_t offset = piece.addr - reinterpret_cast<uintptr_t>(all.data());
  CHECK(offset <= all.size() && piece.length <= all.size() - offset);
  return all.subspan(offset, piece.length);
}

int post_error(int code) { return fabric->behaviour.iwarp ? -code : code; }

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const auto held = lock();
  auto& pair = *static_cast<Pair*>(qp);
  if (fabric->call_fails()) return post_error(EINVAL);
  EXPECT_TRUE(request->opcode == IBV_WR_SEND && request->num_sge == 1 && request->next == nullptr);
  EXPECT_LT(pair.send_slots++, pair.limits.max_send_wr) << "the send queue overflows";
  EXPECT_TRUE(!pair.id->passive || pair.has_received) << "on iWARP the dialer must send first";
  const MutableBytes memory = registered_memory(pair, *request->sg_list);
  pair.sends.push_back({request->wr_id, memory, std::string(text_of(memory))});
  transmit(pair);
  return 0;
}

int post_receive(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  const auto held = lock();
  auto& pair = *static_cast<Pair*>(qp);
  if (fabric->call_fails()) return post_error(EINVAL);
  EXPECT_LT(pair.receive_slots++, pair.limits.max_recv_wr) << "the receive queue overflows";
  pair.receives.push_back({request->wr_id, registered_memory(pair, *request->sg_list)});
  return 0;
}

int poll_queue(ibv_cq* cq, int most, ibv_wc* out) {
  const auto held = lock();
  auto& queue = *static_cast<Queue*>(cq);
  int count = 0;
  for (; count < most && !queue.entries.empty(); ++count, queue.entries.pop_front()) {
    const Completion& entry = queue.entries.front();
    const Request& request = entry.request;
    --(entry.is_send ? queue.pair->send_slots : queue.pair->receive_slots);
    const bool good = entry.status == IBV_WC_SUCCESS;
    out[count] = {.wr_id = request.id,
                  .status = entry.status,
                  .opcode = entry.is_send == good ? IBV_WC_SEND : IBV_WC_RECV,
                  .vendor_err = entry.vendor_code,
                  .byte_len = good && !entry.is_send ? static_cast<uint32_t>(request.content.size()) : ~0U};
    if (entry.is_send) {
      EXPECT_TRUE(text_of(request.memory) == request.content) << "memory changed before its send completed";
    } else if (good) {
      std::memcpy(request.memory.data(), request.content.data(), request.content.size());
    }
  }
  return count;
}

int arm_queue(ibv_cq* cq, int /*solicited_only*/) {
  const auto held = lock();
  if (fabric->call_fails()) return EINVAL;
  static_cast<Queue*>(cq)->armed = true;
  return 0;
}

int create_pair(rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* attributes) {
  const auto held = lock();
  EXPECT_TRUE(attributes->qp_type == IBV_QPT_RC && attributes->sq_sig_all == 1 &&
              domain->context == id->verbs);
  EXPECT_GE(static_cast<uint32_t>(attributes->send_cq->cqe),
            attributes->cap.max_send_wr + attributes->cap.max_recv_wr);
  Pair* const pair = fabric->create<Pair>();
  if (pair == nullptr) return -1;
  pair->context = id->verbs;
  pair->qp_context = attributes->qp_context;
  pair->pd = domain;
  pair->send_cq = attributes->send_cq;
  pair->recv_cq = attributes->recv_cq;
  pair->limits = attributes->cap;
  pair->id = static_cast<Id*>(id);
  static_cast<Queue*>(pair->send_cq)->pair = pair;
  ++static_cast<Domain*>(domain)->users;
  fabric->pairs.insert(pair);
  id->qp = pair;
  return 0;
}

int destroy_pair(ibv_qp* qp) {
  auto held = lock();
  EXPECT_NE(std::this_thread::get_id(), fabric->test_thread) << "this can block the event loop";
  fabric->changed.wait(held,
                       [] { return !fabric->behaviour.destroy_blocks && fabric->unacknowledged_async == 0; });
  auto* const pair = static_cast<Pair*>(qp);
  EXPECT_TRUE(pair->broken) << "a queue pair was not stopped first";
  auto& queue = *static_cast<Queue*>(pair->send_cq);
  for (Completion& entry : queue.entries) {
    if (!entry.is_send) pair->receives.push_back(std::move(entry.request));
  }
  for (const Request& late : pair->receives)
    std::memset(late.memory.data(), 0xDB, std::min<size_t>(late.memory.size(), 4096));
  queue.pair = nullptr;
  static_cast<Device*>(pair->context)->events.remove_if([&](const auto& event) {
    return event.element.qp == qp;
  });
  --static_cast<Domain*>(pair->pd)->users;
  fabric->pairs.erase(pair);
  return fabric->destroy(pair);
}

ibv_mr* register_region(ibv_pd* domain, void* address, size_t bytes, uint64_t /*iova*/, unsigned access) {
  const auto held = lock();
  EXPECT_EQ(access & ~IBV_ACCESS_RELAXED_ORDERING, unsigned{IBV_ACCESS_LOCAL_WRITE});
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  errno = ENOMEM;
  if (fabric->behaviour.limits_locked_memory && fabric->locked_bytes + bytes > limit.rlim_cur) return nullptr;
  auto* const region = fabric->create<ibv_mr>();
  if (region == nullptr) return nullptr;
  *region = {.pd = domain, .addr = address, .length = bytes, .lkey = fabric->next_key++};
  ++static_cast<Domain*>(domain)->users;
  fabric->locked_bytes += bytes;
  return fabric->regions[region->lkey] = region;
}

void install_memory_calls(link::rdma::Verbs& verbs) {
  verbs.alloc_pd = [](ibv_context* device) -> ibv_pd* {
    const auto held = lock();
    auto* const domain = fabric->create<Domain>();
    if (domain != nullptr) domain->context = device;
    return domain;
  };
  verbs.dealloc_pd = [](ibv_pd* domain) {
    const auto held = lock();
    EXPECT_EQ(static_cast<Domain*>(domain)->users, 0U);
    EXPECT_TRUE(std::ranges::count(fabric->ids, domain->context, &Id::verbs) > 0)
        << "librdmacm may close a device that has no id";
    return fabric->destroy(static_cast<Domain*>(domain));
  };
  verbs.reg_mr = register_region;
  verbs.dereg_mr = [](ibv_mr* region) {
    const auto held = lock();
    --static_cast<Domain*>(region->pd)->users;
    fabric->locked_bytes -= region->length;
    fabric->regions.erase(region->lkey);
    return fabric->destroy(region);
  };
  verbs.may_register = [](uint64_t bytes) {
    const auto held = lock();
    return fabric->behaviour.limits_locked_memory ? link::check_locked_memory(bytes) : Result<>();
  };
}

void install_completion_calls(link::rdma::Verbs& verbs) {
  verbs.create_comp_channel = [](ibv_context* /*device*/) -> ibv_comp_channel* {
    const auto held = lock();
    auto* const channel = fabric->create<CompletionChannel>();
    if (channel != nullptr) channel->fd = channel->events.bell.get();
    return channel;
  };
  verbs.destroy_comp_channel = [](ibv_comp_channel* channel) {
    const auto held = lock();
    EXPECT_EQ(channel->refcnt, 0);
    return fabric->destroy(static_cast<CompletionChannel*>(channel));
  };
  verbs.create_cq = [](ibv_context* device, int entries, void* user, ibv_comp_channel* channel,
                       int) -> ibv_cq* {
    const auto held = lock();
    auto* const queue = fabric->create<Queue>();
    if (queue == nullptr) return nullptr;
    queue->context = device;
    queue->channel = channel;
    queue->cq_context = user;
    queue->cqe = entries;
    ++channel->refcnt;
    return queue;
  };
  verbs.destroy_cq = [](ibv_cq* cq) {
    const auto held = lock();
    auto* const queue = static_cast<Queue*>(cq);
    EXPECT_TRUE(queue->pair == nullptr && queue->unacknowledged == 0);
    --queue->channel->refcnt;
    return fabric->destroy(queue);
  };
  verbs.get_cq_event = [](ibv_comp_channel* channel, ibv_cq** cq, void** /*user*/) {
    const auto held = lock();
    const std::optional<ibv_cq*> event = static_cast<CompletionChannel*>(channel)->events.pop();
    if (!event) return -1;
    *cq = *event;
    ++static_cast<Queue*>(*cq)->unacknowledged;
    return 0;
  };
  verbs.ack_cq_events = [](ibv_cq* cq, unsigned count) {
    const auto held = lock();
    static_cast<Queue*>(cq)->unacknowledged -= count;
  };
}

}  // namespace

// Receives first: nothing says that the failed request's completion comes ahead of the other queue's flushes.
void fail_first_send(Pair& pair, ibv_wc_status status, uint32_t vendor_code) {
  std::deque<Request> sends = std::exchange(pair.sends, {});
  flush(pair);
  complete(pair, {take_first(sends), true, status, vendor_code});
  while (!sends.empty()) complete(pair, {take_first(sends), true, IBV_WC_WR_FLUSH_ERR, kFlushVendorCode});
}

// Only once: what is posted afterwards never completes, as on rxe and siw.
void flush(Pair& pair) {
  if (std::exchange(pair.broken, true)) return;
  while (!pair.sends.empty())
    complete(pair, {take_first(pair.sends), true, IBV_WC_WR_FLUSH_ERR, kFlushVendorCode});
  while (!pair.receives.empty()) {
    complete(pair, {take_first(pair.receives), false, IBV_WC_WR_FLUSH_ERR, kFlushVendorCode});
  }
}

void transmit(Pair& pair) {
  while (!pair.sends.empty() && !pair.broken && !fabric->behaviour.blackhole) {
    Id* const remote = pair.id->peer;
    const auto found = std::ranges::find(fabric->pairs, remote, &Pair::id);
    if (found == fabric->pairs.end() || (*found)->broken) return;
    Pair& peer = **found;
    const std::string& content = pair.sends.front().content;
    if (std::min<size_t>(content.size(), 4096) > fabric->behaviour.listener_mtu_bytes) return;
    fabric->largest_message_bytes = std::max(fabric->largest_message_bytes, content.size());
    if (content.size() > fabric->behaviour.max_message_bytes || peer.receives.empty() ||
        content.size() > peer.receives.front().memory.size()) {
      ADD_FAILURE() << "a message of " << content.size() << " bytes is too large or found no buffer";
      fail_first_send(pair, IBV_WC_LOC_LEN_ERR, 0x68);
      return;
    }
    Request landed = take_first(peer.receives);
    landed.content = content;
    peer.has_received = true;
    if (remote->awaits_notify) {
      static_cast<Device*>(peer.context)->events.push({{.qp = &peer}, IBV_EVENT_COMM_EST});
    }
    complete(peer, {std::move(landed)});
    complete(pair, {take_first(pair.sends), true});
  }
}

void install_queue_calls(ibv_context_ops& ops) {
  ops.post_send = post_send;
  ops.post_recv = post_receive;
  ops.poll_cq = poll_queue;
  ops.req_notify_cq = arm_queue;
}

void install_queue_calls(link::rdma::Verbs& verbs) {
  install_memory_calls(verbs);
  install_completion_calls(verbs);
  verbs.create_qp = create_pair;
  verbs.destroy_qp = destroy_pair;
  verbs.modify_qp = [](ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/) {
    const auto held = lock();
    if (attributes->qp_state == IBV_QPS_ERR) flush(*static_cast<Pair*>(qp));
    return 0;
  };
}

}  // namespace penstock::testing::fake
