#include "direct/direct_jobs.h"

#include <sys/stat.h>

#include "spool/source/put_source.h"

namespace penstock::direct {

Failure needs_a_mount() {
  return fail(ENOTSUP, "a penstock:// address has no receipts. This needs a mount.");
}

std::vector<Result<>> DirectJobs::put(std::vector<spool::Put> files) {
  std::vector<Result<>> started;
  started.reserve(files.size());
  for (spool::Put& file : files) started.push_back(start(std::move(file)));
  return started;
}

Result<> DirectJobs::start(spool::Put file) {
  const struct stat status = TRY(spool::examine_source(file.source.get()));
  const auto size_bytes = static_cast<uint64_t>(status.st_size);
  const Attributes attributes{.mode = S_IFREG | (status.st_mode & ACCESSPERMS),
                              .atime_ns = to_ns(status.st_atim),
                              .mtime_ns = to_ns(status.st_mtim)};
  // Even for a small file, so that the same command takes away whatever an earlier one has left.
  spool::Operation put{.path = file.path,
                       .attributes = attributes,
                       .version = spool::lasting_temporary(0, file.path),
                       .size_bytes = size_bytes,
                       .is_resumable = size_bytes >= spool::kResumableFromBytes,
                       .wanted_sums = sums_};
  spool::apply_terms(file.terms, put);
  jobs_.push_back({file.ticket,
                   {.path = std::move(file.path), .attributes = attributes, .size_bytes = size_bytes},
                   outbox_.post(std::move(put), spool::content_of(std::move(file.source), status))});
  return {};
}

Result<> DirectJobs::verify(uint64_t /*ticket*/, const std::string& /*path*/, SumKinds /*kinds*/) {
  return needs_a_mount();
}

std::vector<spool::JobResult> DirectJobs::collect(Duration longest) {
  std::vector<spool::JobResult> results;
  const uint64_t endings = outbox_.await_more_than(seen_endings_, longest);
  if (std::exchange(seen_endings_, endings) == endings) return results;
  jobs_.remove_if([&](Job& job) {
    const Result<std::optional<spool::Outcome>> outcome = job.posted->collect();
    if (outcome && !*outcome) return false;
    results.push_back({job.ticket, outcome
                                       ? spool::receipt_of_put(std::move(job.file), **outcome, wall_time_ns())
                                       : fail(outcome.error())});
    return true;
  });
  return results;
}

uint64_t DirectJobs::done_bytes() {
  uint64_t bytes = 0;
  for (const Job& job : jobs_) bytes += job.posted->done_bytes();
  return bytes;
}

}  // namespace penstock::direct
