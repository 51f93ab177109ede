#include "link/rdma/carrier.h"

namespace penstock::link::rdma {

struct Verbs {};

const Verbs& system_verbs() {
  static const Verbs verbs;
  return verbs;
}

Result<> check_usable(const Verbs&, uint64_t) { return fail(ENOTSUP, "this build has no RDMA transport"); }

std::unique_ptr<Carrier> create_carrier(Context&, const Verbs&) { return nullptr; }

}  // namespace penstock::link::rdma
