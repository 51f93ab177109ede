#include "link/rdma/errors.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/units.h"
#include "link/rdma_support.h"

namespace penstock::link {
namespace {

constexpr std::string_view kMemlockRemedy =
    "Set LimitMEMLOCK=infinity in the unit, or run `ulimit -l unlimited`.";

rlim_t locked_memory_limit() {
  rlimit limit{.rlim_cur = RLIM_INFINITY};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

bool may_lock_any_amount() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 && (sets[0].effective & (1U << CAP_IPC_LOCK)) != 0;
}

}  // namespace

Result<> check_locked_memory(uint64_t bytes) {
  if (bytes <= locked_memory_limit() || may_lock_any_amount()) return {};
  return rdma::registration_failure(bytes, ENOMEM);
}

namespace rdma {
namespace {

/// InfiniBand's reasons for a rejection. iWARP gives a negative errno.
constexpr int kNobodyListens = 8;

struct Status {
  ibv_wc_status status;
  std::string_view name;
  std::string_view cause;
};

constexpr std::string_view kAdapterFault = "the adapter reported a fault. Check `dmesg` and its firmware";

constexpr auto kStatuses = std::to_array<Status>({
    {IBV_WC_LOC_LEN_ERR, "loc_len_err", "a message was larger than the adapter or the buffer allows"},
    {IBV_WC_LOC_QP_OP_ERR, "loc_qp_op_err", "the adapter could not carry out a request"},
    {IBV_WC_LOC_PROT_ERR, "loc_prot_err", "the adapter was denied access to a buffer. Check the IOMMU"},
    {IBV_WC_WR_FLUSH_ERR, "wr_flush_err", "the peer or the adapter ended the connection"},
    {IBV_WC_BAD_RESP_ERR, "bad_resp_err", "the peer's adapter sent an answer that made no sense"},
    {IBV_WC_LOC_ACCESS_ERR, "loc_access_err", "the peer tried to reach memory that is closed to it"},
    {IBV_WC_REM_INV_REQ_ERR, "rem_inv_req_err",
     "the peer's adapter refused a message, probably as too large"},
    {IBV_WC_REM_ACCESS_ERR, "rem_access_err", "the peer's adapter refused access to its memory"},
    {IBV_WC_REM_OP_ERR, "rem_op_err", "the peer's adapter could not store a message. Check the peer's log"},
    {IBV_WC_RETRY_EXC_ERR, "retry_exc_err",
     "the peer does not answer: it is down, or the fabric drops packets. Check cables, MTU and flow control"},
    {IBV_WC_RNR_RETRY_EXC_ERR, "rnr_retry_exc_err", "the peer had no buffer ready for a message"},
    {IBV_WC_REM_ABORT_ERR, "rem_abort_err", "the peer aborted the operation"},
    {IBV_WC_FATAL_ERR, "fatal_err", kAdapterFault},
    {IBV_WC_RESP_TIMEOUT_ERR, "resp_timeout_err", "the peer's answer timed out"},
    {IBV_WC_GENERAL_ERR, "general_err", kAdapterFault},
});

Status look_up(ibv_wc_status status) {
  const auto* const known = std::ranges::find(kStatuses, status, &Status::status);
  return known != kStatuses.end() ? *known : Status{status, "other", kAdapterFault};
}

/// As rdma_event_str(), by the event's number.
std::string_view event_name(rdma_cm_event_type event) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"ADDR_RESOLVED", "ADDR_ERROR", "ROUTE_RESOLVED", "ROUTE_ERROR", "CONNECT_REQUEST", "CONNECT_RESPONSE",
       "CONNECT_ERROR", "UNREACHABLE", "REJECTED", "ESTABLISHED", "DISCONNECTED", "DEVICE_REMOVAL",
       "MULTICAST_JOIN", "MULTICAST_ERROR", "ADDR_CHANGE", "TIMEWAIT_EXIT"});
  static_assert(kNames.size() == RDMA_CM_EVENT_TIMEWAIT_EXIT + 1);
  const size_t number = event;  // The node's rdma-core may be newer than these headers.
  return number < kNames.size() ? kNames[number] : "UNKNOWN";
}

Error plain_cause(rdma_cm_event_type event, int status) {
  switch (event) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return {EHOSTUNREACH, "no RDMA device leads to this address. On InfiniBand, both nodes need IPoIB"};
    case RDMA_CM_EVENT_ROUTE_ERROR:
      if (status == -ENODEV) return {EHOSTUNREACH, "the route to this address does not use an RDMA device"};
      return {EHOSTUNREACH, "the fabric has no route to the peer. Check the port and the subnet manager"};
    case RDMA_CM_EVENT_UNREACHABLE:
      return {EHOSTUNREACH, "the peer does not answer. Check that it has an RDMA device on this address"};
    case RDMA_CM_EVENT_REJECTED:
      if (status == kNobodyListens || status == -ECONNREFUSED) {
        return {ECONNREFUSED, "nobody listens there. Check that penstockd runs there and serves RDMA"};
      }
      return {ECONNREFUSED,
              "the peer's kernel turned the connection down, and penstockd there has not heard of it. Check "
              "that the address belongs to the RDMA interface on which the request arrives"};
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      return {ECONNRESET, "the peer hung up without a goodbye"};
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return {ENODEV, "the device was removed"};
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return {ENETRESET, "the address moved to another device"};
    default:
      return {ECONNABORTED, "the connection could not be set up"};
  }
}

}  // namespace

std::string status_name(ibv_wc_status status) { return std::string(look_up(status).name); }

Error completion_error(ibv_wc_status status, uint32_t vendor_code) {
  const Status known = look_up(status);
  return {ECONNRESET, fmt::format("RDMA: {} (status {} {}, vendor code {:#x})", known.cause,
                                  static_cast<int>(status), known.name, vendor_code)};
}

Error connection_error(rdma_cm_event_type event, int status) {
  Error error = plain_cause(event, status);
  error.message =
      fmt::format("RDMA: {} (RDMA_CM_EVENT_{}, status {})", error.message, event_name(event), status);
  return error;
}

Failure call_failure(std::string_view what, int code) {
  code = std::abs(code);
  // Queues are locked memory too.
  if (code == ENOMEM && locked_memory_limit() != RLIM_INFINITY) {
    return fail(ENOMEM, "cannot {} for RDMA: the locked-memory limit of {} may be used up. {}", what,
                format_bytes(locked_memory_limit()), kMemlockRemedy);
  }
  return fail(code == EADDRINUSE ? code : EIO, "cannot {} for RDMA: {}", what, errno_text(code));
}

Failure no_library(std::string_view cause) {
  return fail(
      ENODEV,
      "this node has no usable RDMA device, since rdma-core is missing or older than version 28 ({}). "
      "Install libibverbs and librdmacm, or set transport = \"tcp\".",
      cause);
}

Failure no_device() {
  return fail(ENODEV,
              "this node has no usable RDMA device. Load the adapter's driver and rdma_ucm, install "
              "ibverbs-providers and allow access to /dev/infiniband, or set transport = \"tcp\".");
}

Failure no_device_at(std::string_view address) {
  return fail(ENODEV,
              "no RDMA device has the address {}. Use the address of a RoCE, iWARP or IPoIB interface: "
              "`rdma link` lists them.",
              address);
}

Failure on_loopback(std::string_view address) {
  return fail(EADDRNOTAVAIL,
              "{} is a loopback address, for which RDMA would use the network's adapters. Use the address of "
              "one of those, or transport = \"tcp\".",
              address);
}

Error rejection_by_peer() {
  return {ECONNREFUSED, "RDMA: the peer turned the connection down. Its log says why"};
}

Failure registration_failure(uint64_t bytes, int code) {
  const rlim_t limit = locked_memory_limit();
  // With a limit of 0 the kernel answers EPERM.
  if ((code != ENOMEM && code != EPERM) || limit == RLIM_INFINITY) {
    return call_failure("register " + format_bytes(bytes), code);
  }
  return fail(ENOMEM, "cannot register {} for RDMA: the locked-memory limit is {}{}. {}", format_bytes(bytes),
              format_bytes(limit), bytes <= limit ? ", and io_uring and other buffers count too" : "",
              kMemlockRemedy);
}

}  // namespace rdma
}  // namespace penstock::link
