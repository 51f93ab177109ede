// The hidden files that hold blocks which have left a spool.

#include <fcntl.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "base/fd.h"
#include "base/kept_name.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "block_work.h"
#include "rig.h"
#include "support/expect.h"
#include "support/files.h"
#include "support/system_calls.h"
#include "wire/messages.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

class KeptFiles : public Rig {
 protected:
  Work leaving(const Work& draft, uint64_t first, uint64_t count, bool is_new = false) {
    Work batch = batch_of(draft, first, count);
    batch.operation.kept = kept;
    batch.operation.kept_is_new = is_new;
    return batch;
  }
  /// The batch is done, and its own blocks are all that is confirmed.
  ::testing::AssertionResult confirmed(const Work& batch) {
    if (::testing::AssertionResult result = done(batch); !result) return result;
    if (await(batch.operation.id).checksum.value().blocks == batch.content.checksum->blocks)
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "other blocks were confirmed";
  }
  /// Moves the first two blocks to the kept file, and returns the operation that delivers the file.
  Work spilled(Work work) {
    EXPECT_TRUE(confirmed(leaving(work, 0, 2, true)));
    work.operation.kept = kept;
    return on_loan(std::move(work), {{0, 2 * kMiB}, kept});
  }
  Work about_kept(OperationKind kind, const std::string& path = "") {
    Work work = named(kind, path, S_IFREG | 0644);
    work.operation.kept = kept;
    return work;
  }
  Work fetch_kept(const Work& work, Extent range) {
    Work fetch = fetch_of(work, range);
    fetch.operation.kept = kept;
    return fetch;
  }

  std::string hidden() const { return hidden_name_of(kept); }
  bool has_the_blocks() const {
    return status_of(there(hidden())) && read_file(there(hidden())).starts_with(content.substr(0, 2 * kMiB));
  }
  bool is_kept_file(const std::string& path) const {
    return status_of(there(path)).value().st_ino == status_of(there(hidden())).value().st_ino;
  }
  void await_no_temporary() {
    run_until([&] { return temporary().empty(); });
  }

  KeptName kept{std::string(16, 'a'), 77};
  const std::string content = noise(3 * kMiB + 77);
};

TEST_F(KeptFiles, OneIsPublishedWithoutACopyAndThenReleased) {
  const Work work = spilled(file("d/f", content, 0640));
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden()}));
  EXPECT_EQ(mode_there(hidden()), 0600);
  const Work fetch = fetch_kept(work, extent_of_block(1));
  ASSERT_TRUE(done(fetch));
  EXPECT_TRUE(fetched_by(fetch) == content.substr(kMiB, kMiB));

  ASSERT_TRUE(done(work));
  EXPECT_TRUE(is_kept_file("d/f"));
  EXPECT_EQ(source().sent_bytes(), content.size());
  for (int round = 0; round < 2; ++round) EXPECT_TRUE(done(about_kept(OperationKind::release)));
  EXPECT_EQ(listing(), (Paths{"d", "d/f"}));
  EXPECT_TRUE(holds("d/f", content));
  EXPECT_EQ(mode_there("d/f"), 0640);
  EXPECT_EQ(to_ns(status_of(there("d/f"))->st_mtim), kSomeTimeNs);
}

TEST_F(KeptFiles, FileAndDirectoriesAreSyncedBeforeABatchIsConfirmed) {
  sending.subdirectory = "top";
  const Work work = file("f", content);
  receiver();
  const Tap tap;
  const std::string file_sync = "sync " + there("top/" + hidden());
  ASSERT_TRUE(confirmed(leaving(work, 0, 1, true)));
  EXPECT_EQ(tap.calls(), (Paths{"sync " + there(), "sync " + there("top"),
                                "sync " + there("top/" + directory_of(kept)), file_sync}));
  ASSERT_TRUE(confirmed(leaving(work, 1, 1)));
  EXPECT_EQ(std::ranges::count(tap.calls(), file_sync), 2);
}

TEST_F(KeptFiles, AFailedSyncConfirmsNothing) {
  const Work work = file("f", content);
  receiver();
  for (const std::string& failing : {there(), there(hidden())}) {
    const Tap tap({.on_sync = [&](const std::string& path) { return path == failing ? EIO : 0; }});
    const Work batch = leaving(work, 0, 2, true);
    EXPECT_TRUE(refused(batch, EIO)) << failing;
    EXPECT_FALSE(await(batch.operation.id).checksum);
  }
  ASSERT_TRUE(confirmed(leaving(work, 0, 2, true)));
  const Tap tap({.on_sync = [](const std::string&) { return ENOSPC; }});
  EXPECT_TRUE(refused(leaving(work, 2, 1), ENOSPC));
  EXPECT_TRUE(has_the_blocks());
}

TEST_F(KeptFiles, OneThatIsRemovedDuringItsSyncConfirmsNothing) {
  const Work work = file("f", content);
  const Tap tap({.on_sync = [&](const std::string& path) {
    if (path == there(hidden())) ::unlink(path.c_str());
    return 0;
  }});
  EXPECT_TRUE(refused(leaving(work, 0, 1, true), kKeptFileLost));
}

TEST_F(KeptFiles, WhatWasSentAheadIsReadAndConfirmedButNotSentAgain) {
  const Work work = file("f", content);
  ASSERT_TRUE(done(batch_of(work, 0, 2)));
  overwrite_at(temporary(), kMiB + 5, "rot");
  Work batch = leaving(work, 2, 1, true);
  batch.content.sent_before = {0, 1, 900};
  const Checksum held = run(batch).checksum.value();
  const std::vector<Block>& written = work.content.checksum->blocks;
  EXPECT_TRUE(held.has(written[0]));
  EXPECT_FALSE(held.has(written[1]));
  EXPECT_TRUE(held.has(written[2]));
  EXPECT_TRUE(held.has({900, wire::kStoredZeros}));
  EXPECT_EQ(source().sent_bytes(), 3 * kMiB);
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden()}));
}

TEST_F(KeptFiles, NoRefusalOrFailedCommitRemovesOne) {
  const Work work = spilled(file("f", content));
  ASSERT_EQ(::mkdir(there("f").c_str(), 0755), 0);
  EXPECT_TRUE(refused(work, EISDIR));
  ASSERT_EQ(::rmdir(there("f").c_str()), 0);
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden()}));
  {
    std::atomic<int> syncs = 0;
    // The first comes before it is read, the second is the commit's.
    const Tap tap({.on_sync = [&](const std::string&) { return ++syncs == 2 ? EIO : 0; }});
    EXPECT_TRUE(refused(work, EIO));
  }
  {
    const Tap tap({.on_sync = [](const std::string&) { return EIO; }});
    EXPECT_TRUE(refused(work, EIO));
  }
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden()}));
  EXPECT_TRUE(has_the_blocks());
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(holds("f", content));
}

TEST_F(KeptFiles, NoDropFenceOrSweepRemovesOne) {
  receiving.temporary_lifetime = 1h;
  const Work work = spilled(file("f", content));
  // As an attempt to publish it leaves it.
  const std::string second_name =
      there(fmt::format("{}{}-{}", kTemporaryPrefix, to_hex(kept.writer_id), work.operation.version));
  Work fence = about(work, OperationKind::fence, "f");
  fence.operation.fenced_writer = kept.writer_id;
  for (const Work& ending : {about(work, OperationKind::drop, "f"), fence}) {
    ASSERT_EQ(::link(there(hidden()).c_str(), second_name.c_str()), 0);
    ASSERT_TRUE(done(ending));
    await_no_temporary();
    EXPECT_TRUE(has_the_blocks());
  }

  ASSERT_TRUE(done(batch_of(file("abandoned", content), 0, 1)));
  ASSERT_EQ(::link(there(hidden()).c_str(), second_name.c_str()), 0);
  ASSERT_EQ(::utimensat(AT_FDCWD, second_name.c_str(), nullptr, 0), 0);
  receiving.temporary_lifetime = 50ms;
  restart_receiver();
  await_no_temporary();
  EXPECT_TRUE(has_the_blocks());
}

TEST_F(KeptFiles, NoCancellationOrMismatchRemovesOne) {
  const Work work = spilled(file("f", content));
  outbox().is_paused = true;
  start(work);
  run_until([&] { return !temporary().empty(); });
  work.operation.progress->cancelled = true;
  outbox().is_paused = false;
  outbox().notify();
  EXPECT_EQ(await(work.operation.id).kind, Kind::interrupted);
  await_no_temporary();
  EXPECT_TRUE(has_the_blocks());

  work.operation.progress->cancelled = false;
  overwrite_at(local_path(work), 3 * kMiB, "rot");
  const spool::Outcome outcome = run(work);
  EXPECT_EQ(outcome.kind, Kind::damaged);
  EXPECT_EQ(outcome.error.code, EBADMSG);
  await_no_temporary();
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden()}));
  EXPECT_TRUE(has_the_blocks());
}

TEST_F(KeptFiles, AMissingOneIsReportedAndNotMadeAgain) {
  const Work work = spilled(file("f", content));
  ASSERT_EQ(::unlink(there(hidden()).c_str()), 0);
  EXPECT_TRUE(refused(leaving(work, 2, 1), kKeptFileLost));
  EXPECT_TRUE(refused(fetch_kept(work, extent_of_block(0)), ESTALE));
  const spool::Outcome outcome = run(work);
  EXPECT_EQ(outcome.kind, Kind::damaged);
  EXPECT_EQ(outcome.error.code, kKeptFileLost);
  await_no_temporary();
  EXPECT_EQ(listing(), Paths{directory_of(kept)});
  EXPECT_TRUE(done(about_kept(OperationKind::release)));
  EXPECT_EQ(listing(), Paths{});
}

TEST_F(KeptFiles, TheNextBatchTellsOfOneThatWasTouched) {
  const Work work = spilled(file("f", content));
  overwrite_at(there(hidden()), kMiB + 5, "rot");
  const Checksum held = run(leaving(work, 2, 1)).checksum.value();
  const std::vector<Block>& written = work.content.checksum->blocks;
  EXPECT_TRUE(held.has(written[0]));
  EXPECT_EQ(held.blocks_in(extent_of_block(1)).size(), 1U);
  EXPECT_FALSE(held.has(written[1]));
  EXPECT_TRUE(held.has(written[2]));
}

TEST_F(KeptFiles, DamageIsNeverPublished) {
  ASSERT_TRUE(done(file("f", "earlier")));
  for (const bool is_emptied : {false, true}) {
    const Work work = spilled(file("f", content));
    overwrite_at(there(hidden()), kMiB + 5, "rot");
    if (is_emptied) must(punch_hole(must(open_path(there(hidden()), O_WRONLY)).get(), {kMiB, kMiB}));
    const spool::Outcome outcome = run(work);
    EXPECT_EQ(outcome.kind, Kind::damaged);
    EXPECT_EQ(outcome.error.code, kKeptFileLost);
    EXPECT_TRUE(mentions(outcome.error.message, format_bytes(kMiB)));
    await_no_temporary();
    EXPECT_TRUE(holds("f", "earlier"));
    EXPECT_TRUE(read_file(there(hidden())).starts_with(content.substr(0, kMiB)));
  }
}

TEST_F(KeptFiles, APublishedOneIsOnlyBorrowedFrom) {
  Work work = spilled(file("f", content));
  ASSERT_TRUE(done(work));
  Work other = file("g", content.substr(0, 2 * kMiB) + noise(kMiB, 2));
  other.operation.kept = kept;
  EXPECT_TRUE(refused(leaving(other, 2, 1), EMLINK));
  ASSERT_TRUE(done(on_loan(other, {{0, 2 * kMiB}, kept})));
  EXPECT_TRUE(holds("g", content.substr(0, 2 * kMiB) + noise(kMiB, 2)));
  EXPECT_TRUE(holds("f", content));
  EXPECT_EQ(to_ns(status_of(there("f"))->st_mtim), kSomeTimeNs);

  // As after a lost answer.
  EXPECT_EQ(retry(work).kind, Kind::done);
  EXPECT_TRUE(holds("f", content));
  EXPECT_EQ(listing(), (Paths{directory_of(kept), hidden(), "f", "g"}));
}

TEST_F(KeptFiles, OneOfAnotherWriterIdIsOnlyBorrowedFrom) {
  kept.writer_id = std::string(16, 'b');
  const std::string blocks = content.substr(0, 2 * kMiB);
  must(make_directories(there(directory_of(kept)), 0700));
  write_file(there(hidden()), blocks);
  Work work = file("f", content);
  for (const bool is_new : {false, true}) EXPECT_TRUE(refused(leaving(work, 2, 1, is_new), ESTALE));
  work.operation.kept = kept;
  ASSERT_TRUE(done(on_loan(work, {{0, 2 * kMiB}, kept})));
  EXPECT_TRUE(holds("f", content));
  EXPECT_TRUE(holds(hidden(), blocks));
  EXPECT_TRUE(done(about_kept(OperationKind::release)));
  EXPECT_EQ(listing(), Paths{"f"});
}

TEST_F(KeptFiles, ARewrittenBlockReplacesAllOfTheEarlierOne) {
  for (const bool plain_file_system : {false, true}) {
    const Tap tap({.plain_file_system = plain_file_system});
    const Work draft = file("f", content);
    ASSERT_TRUE(confirmed(leaving(draft, 0, 3, true)));
    // The first block gets holes at both ends, the second becomes one, and the third is patched.
    const Fd sparse = must(open_path(scratch / "sparse", O_RDWR | O_CREAT | O_TRUNC, 0600));
    must(write_at(sparse.get(), bytes_of(noise(8 * kKiB, 2)), 64 * kKiB));
    must(write_at(sparse.get(), bytes_of(content).subspan(2 * kMiB), 2 * kMiB));
    must(write_at(sparse.get(), bytes_of("patch"), 2 * kMiB + 9));
    const std::string expected = read_file(scratch / "sparse");
    Work work = file_from("f", scratch / "sparse");
    work.operation.version = draft.operation.version;
    work.operation.kept = kept;

    const uint64_t sent_before = source().sent_bytes();
    ASSERT_TRUE(confirmed(leaving(work, 0, 3)));
    EXPECT_TRUE(read_file(there(hidden())).starts_with(expected.substr(0, kMiB)));
    work.content.loans = {{extent_of_block(0), kept}, {extent_of_block(2), kept}};
    ASSERT_TRUE(done(work));
    EXPECT_TRUE(holds("f", expected));
    EXPECT_LE(source().sent_bytes() - sent_before, kMiB + 64 * kKiB);
  }
  EXPECT_EQ(source().sender->status().mismatches, 0);
}

TEST_F(KeptFiles, ABatchIsAnsweredWhileFetchesFillTheWindow) {
  const Work delivered = file("delivered", content);
  ASSERT_TRUE(done(delivered));
  const Work work = file("f", content);
  for (uint64_t index = 0; index < 3; ++index) {
    const spool::Id batch = start(leaving(work, index, 1, index == 0));
    std::array fetches{start(fetch_of(delivered)), start(fetch_of(delivered))};
    run_until([&] {
      for (spool::Id& fetch : fetches) {
        if (outbox().outcomes.contains(fetch)) fetch = start(fetch_of(delivered));
      }
      return outbox().outcomes.contains(batch);
    });
    EXPECT_TRUE(await(batch).checksum.value().has(work.content.checksum->blocks[index]));
    for (const spool::Id fetch : fetches) EXPECT_EQ(await(fetch).kind, Kind::done);
  }
}

TEST_F(KeptFiles, ABatchThatOutlastsItsTurnGoesOnWhereItStopped) {
  receiving.link.links = 1;
  receiving.time_slice = 1ms;
  sending.rate_limit_bytes_per_second = 32 * kMiB;
  const std::string blocks = noise(6 * kMiB);
  const std::vector<Source*> all{&add_source('a'), &add_source('b'), &add_source('c')};
  std::vector<Work> firsts;
  for (Source* one : all) {
    kept.writer_id = one->outbox.spool_id();
    const Work draft = file(kept.writer_id, blocks);
    firsts.push_back(one == all.back() ? batch_of(draft, 0, 5) : leaving(draft, 0, 5, true));
    for (const Work& batch :
         {firsts.back(), one == all.back() ? batch_of(draft, 5, 1) : leaving(draft, 5, 1)})
      one->outbox.add(batch.operation, batch.content);
  }
  run_until([&] {
    return std::ranges::all_of(all, [](Source* one) { return one->outbox.outcomes.size() == 2; }) ||
           std::ranges::any_of(all, [&](Source* one) { return one->sent_bytes() > blocks.size(); });
  });
  for (size_t i = 0; i < all.size(); ++i) {
    ASSERT_EQ(all[i]->sent_bytes(), blocks.size());
    for (const auto& [id, outcome] : all[i]->outbox.outcomes) EXPECT_EQ(outcome.kind, Kind::done);
    const std::optional<KeptName>& name = firsts[i].operation.kept;
    EXPECT_TRUE(read_file(name ? there(hidden_name_of(*name)) : temporary()).starts_with(blocks));
    if (!name) continue;
    EXPECT_EQ(all[i]->outbox.outcomes.at(firsts[i].operation.id).checksum.value().blocks,
              firsts[i].content.checksum->blocks);
  }
  EXPECT_GT(receiver().status().link.links, all.size());
}

TEST_F(KeptFiles, AReaderKeepsAFileThatIsReplaced) {
  const Work work = file("d/f", content);
  ASSERT_TRUE(done(work));
  for (int round = 0; round < 2; ++round) ASSERT_TRUE(done(about_kept(OperationKind::keep, "d/f")));
  ASSERT_TRUE(done(file("d/f", "later")));
  const Work fetch = fetch_kept(work, {3 * kMiB, 77});
  ASSERT_TRUE(done(fetch));
  EXPECT_EQ(fetched_by(fetch), content.substr(3 * kMiB));
  EXPECT_EQ(source().sender->status().fetched_bytes, 77U);
}

TEST_F(KeptFiles, AnExportThatRefusesFetchingServesOnlyWhatIsUndelivered) {
  export_options().allow_fetch = false;
  const Work work = spilled(file("f", content));
  EXPECT_TRUE(done(fetch_kept(work, extent_of_block(0))));
  ASSERT_TRUE(done(work));
  ASSERT_TRUE(done(about_kept(OperationKind::release)));
  EXPECT_TRUE(refused(about_kept(OperationKind::keep, "f"), EACCES));
  EXPECT_TRUE(refused(fetch_of(work, extent_of_block(0)), EACCES));

  const std::string longer = content + "more";
  EXPECT_TRUE(refused(on_loan(file("f", longer), {{0, 3 * kMiB}}), ESTALE));
  EXPECT_TRUE(holds("f", content));
  EXPECT_TRUE(done(on_loan(file("f", longer), {{0, 3 * kMiB}, std::nullopt, true})));
  EXPECT_TRUE(holds("f", longer));
}

TEST_F(KeptFiles, OneInheritsFromItsDirectoryAndNotFromTheTop) {
  if (::geteuid() != 0) GTEST_SKIP() << "choosing any group needs root";
  const auto hand_down = [&](const std::string& path, uint32_t id) {
    const struct {
      posix_acl_xattr_header header;
      std::array<posix_acl_xattr_entry, 5> entries;
    } acl{{POSIX_ACL_XATTR_VERSION},
          {{{ACL_USER_OBJ, 7, 0},
            {ACL_USER, 6, id},
            {ACL_GROUP_OBJ, 5, 0},
            {ACL_MASK, 7, 0},
            {ACL_OTHER, 0, 0}}}};
    return ::chown(there(path).c_str(), 0, id) == 0 && ::chmod(there(path).c_str(), 02775) == 0 &&
           ::setxattr(there(path).c_str(), "system.posix_acl_default", &acl, sizeof acl, 0) == 0;
  };
  const auto acl_of = [&](const std::string& path) {
    std::string acl(256, '\0');
    const ssize_t size = ::getxattr(there(path).c_str(), "system.posix_acl_access", acl.data(), acl.size());
    return acl.substr(0, std::max<ssize_t>(size, 0));
  };
  for (const char* name : {"plain", "shared"}) ASSERT_EQ(::mkdir(there(name).c_str(), 0755), 0);
  if (!hand_down("shared", 40001) || !hand_down("", 40002)) GTEST_SKIP() << "the file system has no ACLs";

  for (const std::string directory : {"plain", "shared"}) {
    const std::string usual = join_path(directory, "usual");
    const std::string path = join_path(directory, "f");
    for (Work work : {file(usual, "content"), spilled(file(path, content))}) {
      work.operation.provenance.unmasked_permissions = 0666;
      ASSERT_TRUE(done(work));
    }
    EXPECT_TRUE(is_kept_file(path));
    EXPECT_EQ(acl_of(path), acl_of(usual));
    EXPECT_EQ(acl_of(path).empty(), directory == "plain");
    EXPECT_EQ(mode_there(path), mode_there(usual));
    EXPECT_EQ(status_of(there(path))->st_gid, directory == "plain" ? ::getegid() : 40001);
    ++kept.id;
  }
}

/// The top directory is closed to the user, and "d" is open to all.
class KeptFilesOfUsers : public KeptFiles {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
    export_options().owners = receive::Owners::preserve;
    ASSERT_EQ(::mkdir(there("d").c_str(), 0), 0);
    ASSERT_EQ(::chmod(there("d").c_str(), 01777), 0);
  }
  static Work by(uint32_t uid, Work work) {
    work.operation.user = {uid, uid};
    work.operation.attributes.uid = work.operation.attributes.gid = uid;
    return work;
  }
};

TEST_F(KeptFilesOfUsers, OneBelongsToItsWriterAndFollowsAChown) {
  Work work = by(40002, spilled(by(40001, file("d/f", content))));
  EXPECT_EQ(status_of(there(hidden()))->st_uid, 40001);
  EXPECT_TRUE(confirmed(leaving(work, 2, 1)));
  work.operation.provenance.former_owners = {40001};
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(is_kept_file("d/f"));
  EXPECT_EQ(status_of(there("d/f"))->st_uid, 40002);
  EXPECT_EQ(status_of(there("d/f"))->st_gid, 40002);
  EXPECT_TRUE(done(by(40001, about_kept(OperationKind::release))));
  EXPECT_EQ(listing(), (Paths{"d", "d/f"}));
  EXPECT_TRUE(holds("d/f", content));
}

TEST_F(KeptFilesOfUsers, OneThatAFailedCommitLeftWithModeZeroIsStillDelivered) {
  const Work work = spilled(by(40001, file("d/f", content, 0)));
  {
    std::atomic<int> syncs = 0;
    const Tap tap({.on_sync = [&](const std::string&) { return ++syncs == 2 ? EIO : 0; }});
    EXPECT_TRUE(refused(work, EIO));
  }
  ASSERT_EQ(mode_there(hidden()), 0);
  EXPECT_TRUE(done(fetch_kept(work, extent_of_block(0))));
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(holds("d/f", content));
  EXPECT_EQ(mode_there("d/f"), 0);
}

TEST_F(KeptFilesOfUsers, NobodyKeepsBorrowsOrExtendsAnothersFile) {
  const Work secret = by(40001, file("d/f", content, 0600));
  ASSERT_TRUE(done(secret));
  EXPECT_TRUE(refused(by(40002, about_kept(OperationKind::keep, "d/f")), EACCES));
  EXPECT_TRUE(refused(by(40002, on_loan(file("d/f", content + "more"), {{0, kMiB}})), EACCES));
  Work longer = by(40002, file("d/f", content + "more"));
  longer.operation.extends = SentContent{content.size(), kSomeTimeNs, digest_of(content)};
  EXPECT_EQ(run(longer).kind, Kind::refused);
  EXPECT_EQ(listing(), (Paths{"d", "d/f"}));
  EXPECT_TRUE(holds("d/f", content));
}

}  // namespace
}  // namespace penstock::testing
