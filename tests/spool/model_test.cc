// Random operations on a spool and on a plain directory, with a destination that comes, goes and loses
// answers.

#include <unistd.h>

#include <filesystem>
#include <random>
#include <set>

#include "base/path.h"
#include "rig.h"

namespace penstock::testing {
namespace {

class Model {
 public:
  explicit Model(unsigned seed)
      : random_(seed), rig_([&](spool::Options& options) {
          options.settle = std::chrono::milliseconds(seed % 3 == 0 ? 0 : 3);
          options.settle_temporary = std::chrono::milliseconds(10);
          options.hold = {"*.part"};
        }) {
    ::umask(022);
    must(make_directories(plain(""), 0755));
  }

  void run(int steps) {
    for (int step = 0; step < steps && !::testing::Test::HasFailure(); ++step) act();
    compare();
    if (::testing::Test::HasFailure()) {
      ADD_FAILURE() << "after:\n"
                    << story_ << "sent:\n"
                    << ::testing::PrintToString(rig_.destination.history());
    }
  }

 private:
  size_t pick(size_t count) { return random_() % count; }
  std::string plain(std::string_view path) const { return join_path(rig_.directory / "plain", path); }

  /// A name in a directory that exists.
  std::string pick_path() {
    constexpr std::array kNames = {"a", "b", "c", "d", "e~"};
    std::string path = kNames[pick(kNames.size())];
    while (S_ISDIR(look(path).st_mode) && pick(3) > 0 && path.size() < 6)
      path = join_path(path, kNames[pick(kNames.size())]);
    return path;
  }

  struct stat look(const std::string& path) const {
    struct stat status{};
    ::lstat(plain(path).c_str(), &status);
    return status;
  }

  /// Repeats in the spool what has succeeded in the plain directory.
  void follow(const std::string& what, int plain_result, const std::function<Result<>()>& action) {
    if (plain_result != 0) return;
    story_ += what + "\n";
    const Result<> result = action();
    EXPECT_TRUE(result) << what << ": " << result.error().message;
  }

  void act() {
    const std::string path = pick_path();
    const std::string other = pick_path();
    const struct stat status = look(path);
    const bool writable = status.st_mode == 0 || (S_ISREG(status.st_mode) && status.st_nlink == 1);
    const size_t action = pick(24);
    if (action < 6) {
      if (writable) edit(path, status.st_size);
    } else if (action < 8) {
      follow("mkdir " + path, ::mkdir(plain(path).c_str(), 0755), [&] { return rig_.mkdir(path); });
    } else if (action < 13) {
      if (status.st_ino == look(other).st_ino) return;
      follow("mv " + path + " " + other, ::rename(plain(path).c_str(), plain(other).c_str()),
             [&] { return rig_.rename(path, other); });
    } else if (action < 16) {
      follow("rm " + path, ::remove(plain(path).c_str()), [&] { return rig_.remove(path); });
    } else if (action < 18) {
      follow("ln " + path + " " + other, ::link(plain(path).c_str(), plain(other).c_str()),
             [&] { return rig_.link(path, other); });
    } else if (action == 18) {
      follow("ln -s " + path, ::symlink("target", plain(path).c_str()),
             [&] { return rig_.symlink("target", path); });
    } else if (action == 19) {
      const auto mode = static_cast<uint32_t>(0700 + pick(0100));
      if (S_ISLNK(status.st_mode)) return;
      follow("chmod " + path, ::chmod(plain(path).c_str(), mode), [&]() -> Result<> {
        TRY(rig_.fs().set_attributes(rig_.call, TRY(rig_.stat(path)).node, {.permissions = mode}));
        return {};
      });
    } else if (action == 20) {
      if (S_ISREG(status.st_mode)) visit_withheld_name(path);
    } else {
      disturb();
    }
  }

  void edit(const std::string& path, uint64_t size_bytes) {
    const bool truncates = pick(3) == 0;
    const uint64_t offset = pick(2) == 0 && !truncates ? size_bytes : pick(size_bytes + 10);
    const std::string data = noise(1 + pick(6000), random_());
    const int flags = O_WRONLY | O_CREAT | (truncates ? O_TRUNC : 0);
    must(write_at(must(open_path(plain(path), flags, 0644)).get(), bytes_of(data), offset));
    if (!truncates && size_bytes > 0) allow_fetch(path);
    follow(fmt::format("write {} at {}{}", path, offset, truncates ? " truncating" : ""), 0,
           [&]() -> Result<> {
             spool::Handle* const handle = TRY(rig_.open(path, flags));
             TRY(rig_.write(handle, offset, data));
             return rig_.close(handle);
           });
    EXPECT_EQ(rig_.read(path).value_or("(error)") == read_file(plain(path)), true) << path;
  }

  void visit_withheld_name(const std::string& path) {
    allow_fetch(path);
    follow("hide " + path, 0, [&] { return rig_.rename(path, "x.part"); });
    std::this_thread::sleep_for(std::chrono::milliseconds(pick(8)));
    follow("show " + path, 0, [&] { return rig_.rename("x.part", path); });
  }

  void reconnect() { rig_.destination.set({.silence = 0.3}); }

  void allow_fetch(const std::string& path) {
    reconnect();
    // A refusal that was already on its way may fail the first one.
    if (refusing_) std::ignore = rig_.read(path);
  }

  void disturb() {
    const size_t kind = pick(12);
    story_ += fmt::format("disturb {}\n", kind);
    if (kind == 0) {
      rig_.stop();
      // As after a reboot, when the queue must spare whatever is newer and not its own.
      if (pick(2) == 0) std::filesystem::remove(rig_.power_cut_marker());
      rig_.start();
    } else if (kind == 1) {
      compare();
    } else if (kind < 4) {
      rig_.destination.set({.connected = false});
    } else if (kind < 6) {
      rig_.destination.set({.silence = 0.2, .refused = {pick_path()}, .receiver_id = "second"});
      refusing_ = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(kind));
    }
  }

  void compare() {
    reconnect();
    // A refusal that was already on its way counts against the first wait.
    if (std::exchange(refusing_, false)) rig_.wait();
    EXPECT_TRUE(rig_.delivers());
    const auto expected = describe_tree(rig_.directory / "plain", false);
    EXPECT_EQ(describe_tree(rig_.directory / "destination", false), expected);
    const auto timed = describe_tree(rig_.directory / "destination", true);
    for (const auto& [path, text] : timed) {
      const Result<spool::NodeStat> status = rig_.stat(path);
      if (status && S_ISREG(status->attributes.mode)) {
        EXPECT_TRUE(mentions(text, fmt::format(" at {}", status->attributes.mtime_ns))) << path;
      }
    }
    const spool::Summary summary = rig_.summary();
    EXPECT_EQ(summary.operations, 0U);
    EXPECT_EQ(summary.by_state[static_cast<size_t>(FileState::delivered)].files, count_files());
  }

  uint64_t count_files() {
    std::set<ino_t> files;
    for (const auto& [path, text] : describe_tree(rig_.directory / "plain", false)) {
      if (!S_ISDIR(look(path).st_mode)) files.insert(look(path).st_ino);
    }
    return files.size();
  }

  std::mt19937 random_;
  Rig rig_;
  bool refusing_ = false;
  std::string story_;
};

TEST(Model, TheDestinationEndsEqualToAPlainDirectory) {
  for (const unsigned seed : seeds()) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Model(seed).run(150);
    if (HasFailure()) break;
  }
}

}  // namespace
}  // namespace penstock::testing
