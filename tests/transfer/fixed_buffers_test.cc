#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <algorithm>

#include "disk/engine.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

/// Puts other pages under a registered pool, so that what a write stores tells which way it went.
class FixedBuffers : public ::testing::Test {
 protected:
  void SetUp() override {
    std::ranges::fill(pool_->memory(), std::byte{'f'});
    engine_ = disk::Engine::create(*loop_, {.pools = {pool_.get()}});
    if (!engine_->info().registered_buffers) GTEST_SKIP() << engine_->info().note;
    const MutableBytes memory = pool_->memory();
    ASSERT_NE(::mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
  }

  bool are_used_for(int fd) {
    const Buffer buffer = pool_->try_acquire();
    std::optional<Result<>> written;
    engine_->write(fd, buffer.payload(), 0, [&](Result<> result) { written = std::move(result); });
    while (!written) loop_->run_once(std::chrono::seconds(1));
    must(*written);
    std::byte first{};
    must(read_at(fd, {&first, 1}, 0));
    return first == std::byte{'f'};
  }

  const std::unique_ptr<EventLoop> loop_ = must(EventLoop::create());
  const std::unique_ptr<BufferPool> pool_ = must(BufferPool::create(256 * kKiB, 1));
  std::unique_ptr<disk::Engine> engine_;
};

TEST_F(FixedBuffers, AreNotUsedOnAFileSystemThatIsNotKnownToBeRight) {
  EXPECT_FALSE(are_used_for(Fd(::memfd_create("tmpfs", MFD_CLOEXEC)).get()));
}

TEST_F(FixedBuffers, AreUsedOnExt4AndXfs) {
  const TempDir directory;
  const Fd file = must(open_path(directory / "f", O_RDWR | O_CREAT, 0600));
  struct statfs system{};
  ASSERT_EQ(::fstatfs(file.get(), &system), 0);
  if (system.f_type != EXT4_SUPER_MAGIC && system.f_type != XFS_SUPER_MAGIC)
    GTEST_SKIP() << "TMPDIR is on neither";
  EXPECT_TRUE(are_used_for(file.get()));
}

}  // namespace
}  // namespace penstock::testing
