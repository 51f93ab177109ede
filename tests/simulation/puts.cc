#include "puts.h"

#include <sys/stat.h>

#include <array>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::simulation {

void Puts::add(const std::string& path, std::string_view content, int64_t mtime_ns) {
  const uint64_t ticket = ++last_ticket_;
  testing::write_file(source_of(ticket), content);
  const std::array times = {to_timespec(mtime_ns), to_timespec(mtime_ns)};
  CHECK(::utimensat(AT_FDCWD, source_of(ticket).c_str(), times.data(), 0) == 0);

  testing::write_file(model_.at(path), content);
  CHECK(::chmod(model_.at(path).c_str(), 0644) == 0);
  model_.update();
  Object& file = *model_.find(path);
  file.is_being_put = true;
  model_.add_version(file);
  model_.update();
  puts_[ticket] = {&file};
}

void Puts::start() {
  std::vector<spool::Put> batch;
  std::vector<uint64_t> tickets;
  for (auto& [ticket, put] : puts_) {
    if (std::exchange(put.is_running, true)) continue;
    const std::string path = model_.path_of(*put.file).value();
    story_.note("put {} begins: {}, {} bytes, {:.8}", ticket, path, model_.status(path).st_size,
                put.file->versions.back().digest.hex());
    batch.push_back({ticket, path, testing::must(open_path(source_of(ticket), O_RDONLY))});
    tickets.push_back(ticket);
  }
  if (batch.empty()) return;
  if (!jobs_) jobs_ = mount_.admin().jobs(Mount::caller());
  const std::vector<Result<>> started = jobs_->put(std::move(batch));
  for (size_t index = 0; index < tickets.size(); ++index) {
    if (!started.at(index)) fail_put(tickets[index], started[index].error());
  }
}

void Puts::poll() {
  if (!jobs_ || puts_.empty()) return;
  for (const spool::JobResult& result : jobs_->collect(Duration(0))) {
    if (!result.file) {
      fail_put(result.ticket, result.file.error());
      continue;
    }
    story_.note("put {} succeeds", result.ticket);
    story_.meet("a put succeeds");
    Object& file = *puts_.at(result.ticket).file;
    if (!destination_.has_ever_shown(file.versions.back().digest)) {
      violation("put {} has succeeded, but its file has not arrived", result.ticket);
    }
    file.is_being_put = false;
    model_.update();
    puts_.erase(result.ticket);
  }
}

void Puts::fail_put(uint64_t ticket, const Error& error) {
  story_.note("put {} fails: {}", ticket, errno_text(error.code));
  story_.meet("a put fails");
  puts_.at(ticket).is_running = false;
  last_failure_ = error.message;
}

void Puts::drop() {
  jobs_.reset();
  for (auto& [ticket, put] : puts_) put.is_running = false;
}

}  // namespace penstock::simulation
