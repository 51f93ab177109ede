#pragma once

#include <fcntl.h>
#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/fd.h"
#include "base/kept_name.h"
#include "base/text.h"
#include "rig.h"
#include "support/expect.h"

namespace penstock::testing {

inline std::string directory_of(const KeptName& name) {
  return fmt::format(".penstock-tmp.kept-{}-{}", to_hex(name.writer_id), name.id);
}

inline std::string hidden_name_of(const KeptName& name) { return fmt::format("{0}/{0}", directory_of(name)); }

inline void overwrite_at(const std::string& path, uint64_t offset, std::string_view bytes) {
  must(write_at(must(open_path(path, O_WRONLY)).get(), bytes_of(bytes), offset));
}

/// Leaves `range` to the receiver. Unless it is local too, it leaves the spool's copy.
inline Work on_loan(Work work, spool::Loan loan) {
  if (!loan.is_local_too) must(punch_hole(work.content.data->get(), loan.range));
  work.operation.borrows = true;
  work.content.loans.push_back(std::move(loan));
  return work;
}

}  // namespace penstock::testing
