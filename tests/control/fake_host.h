#pragma once

// A daemon without spool or peer, whose answers a test dictates. Its "mounts" are plain directories.

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "control/host.h"

namespace penstock::testing {

class FakeMount final : public control::ServedMount, public spool::Admin {
 public:
  explicit FakeMount(std::string path) : path_(std::move(path)) {}

  // Set these before the call that reads them.
  dev_t device_number = 0;
  std::vector<std::string> hold;
  std::vector<std::string> markers;
  std::vector<std::string> obstacle_list;
  std::vector<std::string> spool_problems;
  std::function<std::optional<control::Stall>()> on_stall = [] { return std::nullopt; };
  std::vector<spool::FileReport> files;
  std::function<spool::WaitReport()> on_poll = [] { return spool::WaitReport{.finished = true}; };
  /// Decides a put or a verification. No value: it stays unfinished.
  std::function<std::optional<Result<>>(const std::string& path)> on_job = [](auto&) { return Result<>(); };

  std::atomic<size_t> most_jobs_out = 0;
  std::atomic<size_t> open_handles = 0;  ///< Waits and sets of jobs.

  /// What has been asked of it, such as "await_closes" or "publish a/b".
  std::vector<std::string> calls() {
    const std::lock_guard lock(mutex_);
    return calls_;
  }
  spool::Caller last_caller() {
    const std::lock_guard lock(mutex_);
    return caller_;
  }

  const std::string& path() const override { return path_; }
  dev_t device() const override { return device_number; }
  const std::vector<std::string>& hold_patterns() const override { return hold; }
  const std::vector<std::string>& marker_patterns() const override { return markers; }
  spool::Admin& admin() override { return *this; }
  Result<> check_hides_nothing() const override { return {}; }
  Result<bench::Report> bench(uint64_t size_bytes, const GoOn& /*go_on*/) override {
    return bench::Report{{.size_bytes = size_bytes}};
  }
  std::vector<std::string> obstacles() override { return obstacle_list; }
  std::optional<control::Stall> stall() override { return on_stall(); }
  control::Figures figures(const spool::Caller&) override {
    return {.summary = {.problems = spool_problems}};
  }
  Result<> await_closes() override {
    const std::lock_guard lock(mutex_);
    calls_.emplace_back("await_closes");
    return {};
  }

  Result<spool::Summary> summary(const spool::Caller&) override { return spool::Summary(); }
  Result<> list(const spool::Caller& caller, const std::string& path, std::optional<spool::FileState> state,
                const std::function<bool(const spool::FileReport&)>& visit) override {
    TRY(note(caller, "list", path));
    for (const spool::FileReport& file : files) {
      if (state.value_or(file.state) == file.state && !visit(file)) break;
    }
    return {};
  }
  Result<std::unique_ptr<spool::Wait>> wait(const spool::Caller& caller,
                                            const std::vector<std::string>& paths) override {
    for (const std::string& path : paths) TRY(note(caller, "wait", path));
    return std::make_unique<Wait>(*this);
  }
  Result<std::unique_ptr<spool::Wait>> wait_strictly(const spool::Caller& caller,
                                                     const std::vector<std::string>& paths) override {
    for (const std::string& path : paths) TRY(note(caller, "wait strictly", path));
    return std::make_unique<Wait>(*this);
  }
  void probe_lock() override {}
  void probe_round() override {}
  Result<uint64_t> publish(const spool::Caller& by, const std::string& path) override {
    return note(by, "publish", path);
  }
  Result<uint64_t> discard(const spool::Caller& by, const std::string& path) override {
    return note(by, "discard", path);
  }
  Result<uint64_t> forget(const spool::Caller& by, const std::string& path) override {
    return note(by, "forget", path);
  }
  Result<uint64_t> forget_older_than(const spool::Caller& by, const std::string& path,
                                     Duration age) override {
    return note(by, fmt::format("forget older than {} ns", age.count()), path);
  }
  Result<uint64_t> retry(const spool::Caller& by, const std::string& path) override {
    return note(by, "retry", path);
  }
  Result<> set_paused(const spool::Caller& caller, bool paused) override {
    TRY(note(caller, paused ? "pause" : "resume", ""));
    return {};
  }
  Result<> acknowledge_power_cut(const spool::Caller& caller) override {
    TRY(note(caller, "acknowledge", ""));
    return {};
  }
  Result<std::unique_ptr<spool::Comparison>> compare(const spool::Caller&, std::vector<Stamp>) override {
    return fail(ENOTSUP, "it has no destination");
  }
  std::unique_ptr<spool::Jobs> jobs(const spool::Caller&) override { return std::make_unique<Jobs>(*this); }
  Result<std::unique_ptr<spool::Get>> get(const spool::Caller& caller, const std::string& path) override {
    TRY(note(caller, "get", path));
    return std::make_unique<Get>();
  }

 private:
  static void doze(Duration longest) {
    std::this_thread::sleep_for(std::min<Duration>(longest, std::chrono::milliseconds(5)));
  }

  /// A delivered file of four blocks of zeros.
  class Get final : public spool::Get {
   public:
    const spool::FileReport& file() const override { return file_; }
    void ask(Extent range, std::shared_ptr<std::byte> memory) override {
      if (memory) std::fill_n(memory.get(), range.length, std::byte{0});
    }
    Result<std::optional<std::vector<Block>>> collect(Duration) override { return std::vector<Block>(); }

   private:
    const spool::FileReport file_{.state = spool::FileState::delivered, .size_bytes = 4 * kBlockBytes};
  };

  class Wait final : public spool::Wait {
   public:
    explicit Wait(FakeMount& mount) : mount_(mount) { ++mount_.open_handles; }
    ~Wait() override { --mount_.open_handles; }
    Result<spool::WaitReport> poll(Duration longest) override {
      spool::WaitReport report = mount_.on_poll();
      if (!report.finished) doze(longest);
      return report;
    }

   private:
    FakeMount& mount_;
  };

  class Jobs final : public spool::Jobs {
   public:
    explicit Jobs(FakeMount& mount) : mount_(mount) { ++mount_.open_handles; }
    ~Jobs() override { --mount_.open_handles; }
    std::vector<Result<>> put(std::vector<spool::Put> files) override {
      std::vector<Result<>> started;
      for (const spool::Put& file : files) {
        struct stat status{};
        CHECK(::fstat(file.source.get(), &status) == 0);
        started.push_back(start("put", file.ticket,
                                {.path = file.path, .size_bytes = static_cast<uint64_t>(status.st_size)}));
      }
      return started;
    }
    Result<> verify(uint64_t ticket, const std::string& path, SumKinds) override {
      return start("verify", ticket, {.path = path});
    }
    std::vector<spool::JobResult> collect(Duration longest) override {
      std::vector<spool::JobResult> ended;
      std::erase_if(running_, [&](const spool::JobResult& job) {
        const std::optional<Result<>> decision = mount_.on_job(job.file->path);
        if (decision) ended.push_back({job.ticket, *decision ? job.file : fail(decision->error())});
        return decision.has_value();
      });
      if (ended.empty()) doze(longest);
      return ended;
    }
    uint64_t done_bytes() override { return 0; }

   private:
    Result<> start(std::string_view verb, uint64_t ticket, spool::FileReport file) {
      TRY(mount_.note({}, verb, file.path));
      running_.push_back({ticket, std::move(file)});
      mount_.most_jobs_out = std::max<size_t>(mount_.most_jobs_out, running_.size());
      return {};
    }
    FakeMount& mount_;
    std::deque<spool::JobResult> running_;
  };

  Result<uint64_t> note(const spool::Caller& caller, std::string_view verb, const std::string& path) {
    if (path == "unknown") return fail(ENOENT, "there is no such file");
    const std::lock_guard lock(mutex_);
    caller_ = caller;
    calls_.push_back(fmt::format("{} {}", verb, path));
    return 1;
  }

  const std::string path_;
  std::mutex mutex_;
  std::vector<std::string> calls_;
  spool::Caller caller_;
};

class FakeHost final : public control::Host {
 public:
  std::deque<FakeMount> all;
  control::Snapshot picture;
  std::atomic<bool> is_draining = false;
  std::atomic<int> export_acknowledgements = 0;

  std::vector<control::ServedMount*> mounts() override {
    std::vector<control::ServedMount*> mounts;
    mounts.reserve(all.size());
    for (FakeMount& mount : all) mounts.push_back(&mount);
    return mounts;
  }
  control::Snapshot snapshot(const spool::Caller&) override { return picture; }
  bool draining() const override { return is_draining; }
  std::vector<control::StraySpool> stray_spools() const override { return {}; }
  void give_up_stray_spools(const std::string&) override {}
  Result<> acknowledge_exports() override {
    ++export_acknowledgements;
    return {};
  }
};

}  // namespace penstock::testing
