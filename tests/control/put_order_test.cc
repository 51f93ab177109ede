// A put sends what announces data after that data, or not at all.

#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <filesystem>

#include "base/path.h"
#include "putting.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

class PutOrder : public Putting {
 protected:
  PutOrder() {
    mount.markers = {"DONE", "*.done", "latest"};
    options.recursive = true;
  }

  /// Each is newer than the last. "NAME -> TEXT" is a symbolic link.
  void plant(const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      const size_t arrow = entry.find(" -> ");
      const std::string path = source + '/' + entry.substr(0, arrow);
      std::filesystem::create_directories(parent_of(path));
      if (arrow == std::string::npos) {
        write_file(path, "four");
      } else {
        std::filesystem::create_symlink(entry.substr(arrow + 4), path);
      }
      const std::array times = {timespec{0, UTIME_OMIT}, timespec{++seconds_, 0}};
      ASSERT_EQ(::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), 0);
    }
  }
  bool made(const std::string& name) const {
    return std::filesystem::exists(std::filesystem::symlink_status(in_mount(name)));
  }
  /// Each wave has a connection of its own, and so has each wait.
  Calls waves() {
    Calls joined;
    bool begins = true;
    for (const std::string& call : mount.calls()) {
      if (call == "await_closes") {
        begins = true;
        continue;
      }
      if (std::exchange(begins, false)) joined.emplace_back();
      joined.back() +=
          (joined.back().empty() ? "" : " ") + (call.starts_with("put ") ? call.substr(4) : "(wait)");
    }
    return joined;
  }
  void refuse(const std::string& refused) {
    mount.on_job = [=](const std::string& path) -> Result<> {
      return path == refused ? fail(ENOSPC, "the destination is full") : Result<>();
    };
  }

 private:
  time_t seconds_ = 1000;
};

TEST_F(PutOrder, MarkersGoInWavesByDepthAndThenByTime) {
  plant({"r/DONE", "r/p/z.done", "r/p/y.done", "r/p/DONE", "r/p/f", "r/q/DONE", "r/q/f", "r/z"});
  const client::BatchResult result = daemon.put({source + "/r"}, mount.path(), options);
  EXPECT_EQ(std::tie(result.files, result.bytes, result.failure_count), std::tuple(8U, 32U, 0U));
  EXPECT_EQ(waves(), (Calls{"r/p/f r/q/f r/z", "(wait)", "r/p/z.done r/p/y.done r/q/DONE", "r/p/DONE",
                            "(wait)", "r/DONE", "(wait)"}));
}

TEST_F(PutOrder, WithoutMarkersThereIsOneWaveAndOneWait) {
  mount.markers.clear();
  plant({"r/DONE", "r/f", "r/link -> f"});
  EXPECT_TRUE(put({"r"}, ""));
  EXPECT_EQ(waves(), (Calls{"r/DONE r/f", "(wait)"}));
}

TEST_F(PutOrder, AMarkerAmongSeveralFilesIsKnownByItsNewName) {
  options.recursive = false;
  plant({"DONE"});
  EXPECT_TRUE(put({"DONE", "a"}, ""));
  EXPECT_EQ(waves(), (Calls{"a", "DONE"}));
}

TEST_F(PutOrder, ADirectoryThatIsAMarkerIsMadeLastAndHasAnOrderOfItsOwn) {
  plant({"r/DONE", "r/x.done/DONE", "r/x.done/f", "r/z"});
  std::filesystem::last_write_time(source + "/r/x.done",
                                   std::filesystem::last_write_time(source + "/r/DONE") - 1s);
  mount.on_job = [&](const std::string& path) {
    EXPECT_EQ(made("r/x.done"), path != "r/z");
    return Result<>();
  };
  EXPECT_TRUE(put({"r"}, ""));
  EXPECT_EQ(sent(), (Calls{"r/z", "r/x.done/f", "r/x.done/DONE", "r/DONE"}));
}

TEST_F(PutOrder, LinksFollowWhatTheyLeadToAndPrecedeTheMarkersAboveThem) {
  plant({"r/a -> b/f", "r/b -> c", "r/c -> sub", "r/loop -> loop", "r/sub/DONE", "r/sub/f", "r/latest -> sub",
         "r/DONE"});
  must(make_directories(in_mount("r"), 0755));
  const Fd watch(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  ASSERT_GE(::inotify_add_watch(watch.get(), in_mount("r").c_str(), IN_CREATE), 0);
  mount.on_job = [&](const std::string& path) {
    EXPECT_EQ(made("r/c"), path == "r/DONE");
    EXPECT_EQ(made("r/latest"), path == "r/DONE");
    return Result<>();
  };
  EXPECT_TRUE(put({"r"}, ""));

  std::array<char, 4096> events{};
  const ssize_t size = ::read(watch.get(), events.data(), events.size());
  Calls created;
  inotify_event event{};
  for (ssize_t at = 0; at < size; at += static_cast<ssize_t>(sizeof event + event.len)) {
    std::memcpy(&event, &events.at(at), sizeof event);
    created.emplace_back(&events.at(at + sizeof event));
  }
  EXPECT_EQ(created, (Calls{"sub", "c", "b", "a", "loop", "latest"}));
}

TEST_F(PutOrder, AFailureKeepsBackWhatWouldAnnounceItUntilARerun) {
  options.remove_source = true;
  plant({"r/DONE", "r/bad/DONE", "r/bad/f", "r/bad/g", "r/good/DONE", "r/good/f", "r/to-bad -> bad",
         "r/to-g -> bad/g", "r/via -> to-bad/g", "r/good/root -> /", "r/absolute -> " + in_mount("r/bad/f")});
  refuse("r/bad/f");
  EXPECT_FALSE(put({"r"}, ""));
  EXPECT_EQ(sent(), (Calls{"r/bad/f", "r/bad/g", "r/good/f", "r/good/DONE"}));
  EXPECT_TRUE(made("r/to-g") && made("r/good/root"));
  for (const char* name : {"r/DONE", "r/bad/DONE", "r/to-bad", "r/via", "r/absolute"}) {
    EXPECT_TRUE(kept(name) && !made(name)) << name;
    EXPECT_TRUE(mentions(failures, fmt::format("{} is not sent, because", name)));
  }
  EXPECT_TRUE(mentions(failures, "it is a marker and would announce " + in_mount("r/bad/f")));

  refuse("");
  EXPECT_TRUE(put({"r"}, ""));
  EXPECT_EQ(sent().back(), "r/DONE");
  EXPECT_FALSE(kept("r/DONE") || kept("r/bad/DONE") || kept("r/via"));
}

TEST_F(PutOrder, SoDoAnUnsupportedTypeABlockedLinkAndAnOlderMarker) {
  plant({"r/fifo/DONE", "r/link/DONE", "r/link/l -> x", "r/older/a.done", "r/older/DONE"});
  ASSERT_EQ(::mkfifo((source + "/r/fifo/p").c_str(), 0600), 0);
  refuse("r/older/a.done");
  mount.on_poll = [] {
    return spool::WaitReport{.finished = true, .failure_count = 1, .failures = {{.path = "r/link/l"}}};
  };
  EXPECT_EQ(daemon.put({source + "/r"}, mount.path(), options).failure_count, 6U) << failures;
  EXPECT_EQ(sent(), Calls{"r/older/a.done"});
}

TEST_F(PutOrder, AMarkerThatIsSwappedMeanwhileIsNotSent) {
  plant({"r/moved/DONE", "r/rewritten/DONE", "r/z"});
  must(make_directories(source + "/other", 0755));
  std::filesystem::create_hard_link(source + "/r/moved/DONE", source + "/other/DONE");
  mount.on_job = [&](const std::string&) {
    std::filesystem::rename(source + "/r/moved", source + "/away");
    std::filesystem::create_symlink("../other", source + "/r/moved");
    write_file(source + "/r/rewritten/DONE", "again");
    return Result<>();
  };
  EXPECT_FALSE(put({"r"}, ""));
  EXPECT_EQ(sent(), Calls{"r/z"});
  EXPECT_TRUE(mentions(failures, "moved/DONE has changed"));
  EXPECT_TRUE(mentions(failures, "rewritten/DONE has changed"));
}

TEST_F(PutOrder, ATimeoutKeepsTheMarkerAndCountsIt) {
  options.remove_source = true;
  options.timeout = 500ms;
  plant({"r/DONE", "r/f"});
  mount.on_job = [](const std::string&) { return std::nullopt; };
  client::BatchResult result = daemon.put({source + "/r"}, mount.path(), options);
  EXPECT_EQ(std::tie(result.timed_out, result.progress.remaining_files, result.progress.remaining_bytes),
            std::tuple(true, 2U, 8U));

  refuse("");
  mount.on_poll = [] { return spool::WaitReport(); };
  result = daemon.put({source + "/r"}, mount.path(), options);
  EXPECT_EQ(std::tie(result.timed_out, result.files, result.progress.remaining_files),
            std::tuple(true, 1U, 1U));
  EXPECT_EQ(sent(), (Calls{"r/f", "r/f"}));
  EXPECT_TRUE(kept("r/DONE"));
}

}  // namespace
}  // namespace penstock::testing
