// Operations on names, and what an export's options allow.

#include <unistd.h>

#include "base/path.h"
#include "rig.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

constexpr mode_t kDirectory = S_IFDIR | 0755;
constexpr mode_t kSymlink = S_IFLNK | 0777;

std::string target_of(const std::string& path) {
  std::string target(256, '\0');
  target.resize(std::max<ssize_t>(::readlink(path.c_str(), target.data(), target.size()), 0));
  return target;
}

using Names = Rig;

TEST_F(Names, ANewDirectoryGetsItsAttributesAndAnOldOneKeepsItsOwn) {
  ASSERT_TRUE(done(named(OperationKind::directory, "a/b", S_IFDIR | 0550)));
  EXPECT_EQ(mode_there("a/b"), 0750);
  ASSERT_TRUE(done(named(OperationKind::directory, "a/b", S_IFDIR | 0777)));
  EXPECT_EQ(mode_there("a/b"), 0750);
  ASSERT_TRUE(done(named(OperationKind::attributes, "a/b", S_IFDIR | 01077)));
  EXPECT_EQ(mode_there("a/b"), 01777);
}

TEST_F(Names, AttributesCreateADirectoryButNoFileAndLeaveTheExportsRootAlone) {
  ASSERT_TRUE(done(named(OperationKind::attributes, "d", S_IFDIR | 0711)));
  EXPECT_EQ(mode_there("d"), 0711);
  EXPECT_TRUE(refused(named(OperationKind::attributes, "f", S_IFREG | 0600), ENOENT));
  const mode_t before = mode_there("");
  ASSERT_TRUE(done(named(OperationKind::attributes, "", S_IFDIR | 0777)));
  EXPECT_EQ(mode_there(""), before);
}

TEST_F(Names, LinksReplaceAnythingButADirectory) {
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  write_file(there("hard"), "old");
  write_file(there("soft"), "old");
  ASSERT_TRUE(done(about(work, OperationKind::link, "hard", "f")));
  EXPECT_EQ(status_of(there("hard"))->st_ino, status_of(there("f"))->st_ino);
  ASSERT_TRUE(done(named(OperationKind::symlink, "soft", kSymlink, "../any/where")));
  EXPECT_EQ(target_of(there("soft")), "../any/where");

  ASSERT_TRUE(done(named(OperationKind::directory, "d", kDirectory)));
  EXPECT_TRUE(refused(about(work, OperationKind::link, "d", "f"), EISDIR));
  EXPECT_TRUE(refused(named(OperationKind::symlink, "d", kSymlink, "f"), EISDIR));
  EXPECT_EQ(listing(), (Paths{"d", "f", "hard", "soft"}));
}

TEST_F(Names, ALinkSyncsTheFileWhoseCountOfLinksItChanged) {
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  const Tap tap;
  ASSERT_TRUE(done(about(work, OperationKind::link, "g", "f")));
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + there("g")), 1);
}

TEST_F(Names, RenamingOneLinkOverAnotherRemovesTheSource) {
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  ASSERT_TRUE(done(about(work, OperationKind::link, "g", "f")));
  ASSERT_TRUE(done(about(work, OperationKind::rename, "g", "g")));
  ASSERT_TRUE(done(about(work, OperationKind::rename, "g", "f")));
  EXPECT_EQ(listing(), Paths{"g"});
}

TEST_F(Names, ARenameThatIsFoundDoneSyncsTheFileAndItsDirectory) {
  const Work rename = about(file("f", "content"), OperationKind::rename, "d/g", "f");
  ASSERT_TRUE(done(named(OperationKind::directory, "d", kDirectory)));
  write_file(there("d/g"), "content");
  const Tap tap;
  ASSERT_TRUE(done(rename));
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + there("d/g")), 1);
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + there("d")), 1);
}

TEST_F(Names, ARenameWithoutItsSourceIsDoneOnlyIfTheTargetIsThatFile) {
  const Work rename = about(file("f", "content"), OperationKind::rename, "g", "f");
  EXPECT_TRUE(refused(rename, ENOENT));
  write_file(there("g"), "CONTENT");
  EXPECT_TRUE(refused(rename, ENOENT));
  write_file(there("g"), "content");
  EXPECT_TRUE(done(rename));
}

TEST_F(Names, SomeoneElsesReplacementIsNeitherMovedNorLinked) {
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  for (const char* replacement : {"longer content", "CONTENT"}) {
    write_file(there("f"), replacement);
    EXPECT_TRUE(refused(about(work, OperationKind::rename, "g", "f"), ENOENT));
    EXPECT_TRUE(refused(about(work, OperationKind::link, "g", "f"), ENOENT));
  }
  write_file(there("f"), "content");
  EXPECT_TRUE(done(about(work, OperationKind::rename, "g", "f")));
}

TEST_F(Names, APathTooLongForAnyMessageHoldsUpNothing) {
  std::string path = "f";
  while (path.size() <= link::kMaxCommandBytes) path += "/name";
  const Work large = file(path, noise(300 * kKiB));
  for (const Work& work : {file(path, "x"), large, batch_of(large, 0, 1), fetch_of(large),
                           about(large, OperationKind::rename, "g", path)}) {
    EXPECT_TRUE(refused(work, ENAMETOOLONG));
  }
  EXPECT_TRUE(done(file("f", "content")));
}

TEST_F(Names, RemovalNeedsAllowDelete) {
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  ASSERT_TRUE(done(about(work, OperationKind::remove, "f")));
  EXPECT_TRUE(holds("f", "content"));
}

TEST_F(Names, RemovalSparesOtherPeoplesFiles) {
  export_options().allow_delete = true;
  ASSERT_TRUE(done(file("d/theirs", "content")));
  EXPECT_TRUE(done(named(OperationKind::remove, "d", kDirectory)));
  EXPECT_TRUE(done(named(OperationKind::remove, "d", S_IFREG)));
  EXPECT_TRUE(done(named(OperationKind::remove, "d/theirs", kDirectory)));
  EXPECT_TRUE(done(named(OperationKind::remove, "never/was", S_IFREG)));
  EXPECT_EQ(listing(), (Paths{"d", "d/theirs"}));
}

TEST_F(Names, LeftoverTemporariesKeepNoDirectoryAliveButAnotherSendersWorkDoes) {
  export_options().allow_delete = true;
  const auto plant = [&](const std::string& directory, std::string_view spool_byte) {
    must(make_directories(there(directory), 0755));
    std::string name(kTemporaryPrefix);
    for (int count = 0; count < 16; ++count) name += spool_byte;
    write_file(there(directory + "/" + name + "-7"), "part");
  };
  plant("removed", "61");
  plant("replaced", "61");
  plant("busy", "62");
  plant(".penstock-tmp.hidden/d", "62");  // Of this spool, under the writer id that it had before a failover.
  EXPECT_TRUE(done(named(OperationKind::remove, ".penstock-tmp.hidden/d", kDirectory)));
  EXPECT_TRUE(done(named(OperationKind::remove, ".penstock-tmp.hidden", kDirectory)));
  ASSERT_TRUE(done(file("new/f", "content")));
  EXPECT_TRUE(done(named(OperationKind::remove, "removed", kDirectory)));
  EXPECT_TRUE(done(named(OperationKind::remove, "busy", kDirectory)));
  EXPECT_TRUE(done(named(OperationKind::rename, "replaced", kDirectory, "new")));
  EXPECT_EQ(listing(), (Paths{"busy", "busy/TEMPORARY", "replaced", "replaced/f"}));
  EXPECT_TRUE(refused(named(OperationKind::rename, "replaced", kDirectory, "busy"), ENOTEMPTY));
}

TEST_F(Names, AnotherTypeGivesWayOnlyToAnAllowedRemoval) {
  export_options().allow_delete = true;
  ASSERT_TRUE(done(file("x", "content")));
  Work directory = named(OperationKind::directory, "x", kDirectory);
  EXPECT_TRUE(refused(directory, ENOTDIR));
  directory.operation.replaces_removed = true;
  ASSERT_TRUE(done(directory));
  for (const uint64_t size : {kKiB, 2 * kMiB}) EXPECT_TRUE(refused(file("x", noise(size)), EISDIR));
  Work again = file("x", "again");
  again.operation.replaces_removed = true;
  ASSERT_TRUE(done(again));
  EXPECT_TRUE(holds("x", "again"));
}

class NoOverwrite : public Rig, public ::testing::WithParamInterface<bool> {
 protected:
  NoOverwrite() { export_options().overwrite = false; }
  Tap tap{{.plain_file_system = GetParam()}};
};
INSTANTIATE_TEST_SUITE_P(, NoOverwrite, ::testing::Bool(), [](const auto& test) {
  return test.param ? "without_rename_flags" : "with_rename_flags";
});

TEST_P(NoOverwrite, NothingReplacesAnything) {
  const Work other = file("other", "other");
  ASSERT_TRUE(done(other));
  ASSERT_TRUE(done(file("f", "first")));
  ASSERT_TRUE(done(file("large", noise(2 * kMiB, 1))));
  ASSERT_TRUE(done(named(OperationKind::directory, "d", kDirectory)));
  ASSERT_TRUE(done(named(OperationKind::directory, "e", kDirectory)));
  Work removed_first = file("f", "later");
  removed_first.operation.replaces_removed = true;
  for (const Work& work :
       {file("f", "later"), removed_first, file("f", noise(2 * kMiB)), file("large", noise(2 * kMiB, 2)),
        about(other, OperationKind::rename, "f", "other"), about(other, OperationKind::link, "f", "other"),
        named(OperationKind::symlink, "f", kSymlink, "other"),
        named(OperationKind::rename, "e", kDirectory, "d")}) {
    EXPECT_TRUE(refused(work, EEXIST)) << work.operation.id;
  }
  EXPECT_TRUE(holds("f", "first"));
  EXPECT_TRUE(holds("large", noise(2 * kMiB, 1)));
  EXPECT_EQ(listing(), (Paths{"d", "e", "f", "large", "other"}));
}

TEST_P(NoOverwrite, AReplayAndAnAllowedRemovalPass) {
  export_options().allow_delete = true;
  const Work small = file("small", "content");
  for (const Work& work :
       {small, file("large", noise(2 * kMiB)), about(small, OperationKind::link, "hard", "small"),
        named(OperationKind::symlink, "soft", kSymlink, "small"),
        named(OperationKind::directory, "d", kDirectory),
        named(OperationKind::rename, "e", kDirectory, "d")}) {
    EXPECT_TRUE(done(work));
    EXPECT_TRUE(done(work));
  }
  Work successor = file("small", "later");
  successor.operation.replaces_removed = true;
  EXPECT_TRUE(done(successor));
  EXPECT_EQ(listing(), (Paths{"e", "hard", "large", "small", "soft"}));
}

TEST_P(NoOverwrite, TheRemovalOfAnUnconfirmedFileTakesNothing) {
  export_options().allow_delete = true;
  ASSERT_TRUE(done(file("f", "somebody else's")));
  Work removal = about(file("f", "mine"), OperationKind::remove, "f");
  Work successor = file("f", "mine");
  successor.operation.replaces_removed = successor.operation.unconfirmed = removal.operation.unconfirmed =
      true;
  EXPECT_TRUE(refused(removal, EEXIST));
  EXPECT_TRUE(refused(successor, EEXIST));
  EXPECT_TRUE(holds("f", "somebody else's"));

  removal.operation.unconfirmed = false;
  EXPECT_TRUE(done(removal));
  EXPECT_EQ(listing(), Paths{});
  removal.operation.unconfirmed = true;
  EXPECT_TRUE(done(removal));
}

using Confinement = Rig;

TEST_F(Confinement, NoPathLeadsOutOfTheExport) {
  export_options().allow_delete = true;
  const Work inside = file("inside", "secret");
  ASSERT_TRUE(done(inside));
  must(make_directories(scratch / "outside", 0755));
  write_file(scratch / "outside/f", "secret");
  const struct stat before = *status_of(scratch / "outside/f");
  ASSERT_TRUE(done(named(OperationKind::symlink, "door", kSymlink, "../outside")));

  const std::vector<std::pair<std::string, int>> paths{{"../outside/f", EINVAL},
                                                       {"a/../../outside/f", EINVAL},
                                                       {scratch / "outside/f", EINVAL},
                                                       {"./f", EINVAL},
                                                       {std::string("..\0/f", 5), EINVAL},
                                                       {"", EINVAL},
                                                       {"f/", EINVAL},
                                                       {std::string(256, 'x'), ENAMETOOLONG},
                                                       {"door/f", ELOOP},
                                                       {std::string(kTemporaryPrefix) + "x", EINVAL}};
  for (const auto& [path, code] : paths) {
    Work fetch = fetch_of(inside);
    fetch.operation.path = path;
    for (const Work& work :
         {file(path, "x"), file(path, noise(300 * kKiB)), fetch,
          named(OperationKind::symlink, path, kSymlink, "x"),
          about(inside, OperationKind::link, path, "inside"), about(inside, OperationKind::link, "new", path),
          about(inside, OperationKind::rename, path, "inside"),
          about(inside, OperationKind::rename, "new", path), about(inside, OperationKind::remove, path),
          about(inside, OperationKind::attributes, path), about(inside, OperationKind::verify, path)}) {
      EXPECT_TRUE(refused(work, code)) << path << ", kind " << static_cast<int>(work.operation.kind);
    }
  }
  EXPECT_EQ(to_ns(status_of(scratch / "outside/f")->st_ctim), to_ns(before.st_ctim));
  EXPECT_EQ(listing(), (Paths{"door", "inside"}));
}

TEST_F(Confinement, ALastComponentThatIsASymlinkIsNeverFollowed) {
  write_file(scratch / "secret", "secret");
  const mode_t before = status_of(scratch / "secret")->st_mode;
  ASSERT_TRUE(done(named(OperationKind::symlink, "f", kSymlink, "../secret")));
  const Work work = file("f", "SECRET", 0777);
  EXPECT_TRUE(refused(fetch_of(work), ESTALE));
  EXPECT_TRUE(refused(about(work, OperationKind::attributes, "f"), ENOENT));
  EXPECT_TRUE(refused(about(work, OperationKind::link, "g", "f"), ENOENT));
  EXPECT_TRUE(refused(named(OperationKind::attributes, "f", kDirectory), ENOTDIR));
  ASSERT_TRUE(done(work));
  EXPECT_EQ(read_file(scratch / "secret"), "secret");
  EXPECT_EQ(status_of(scratch / "secret")->st_mode, before);
}

TEST_F(Confinement, AFileIsNotPublishedInADirectoryThatHasLeftTheExport) {
  sending.rate_limit_bytes_per_second = 100 * kKiB;
  const Work work = file("d/f", noise(16 * kMiB));
  start(work);
  run_until([&] { return !temporary().empty(); });
  ASSERT_EQ(::rename(there("d").c_str(), (scratch / "away").c_str()), 0);
  must(make_directories(there("d"), 0755));
  source().sender->set_rate_limit(0);
  EXPECT_EQ(await(work.operation.id).error.code, ESTALE);
  EXPECT_EQ(::rmdir((scratch / "away").c_str()), 0);
}

TEST_F(Confinement, AnExportCanRefuseFetching) {
  export_options().allow_fetch = false;
  const Work work = file("f", "content");
  ASSERT_TRUE(done(work));
  EXPECT_TRUE(refused(fetch_of(work), EACCES));
  EXPECT_TRUE(done(about(work, OperationKind::verify, "f")));
}

TEST_F(Confinement, WithoutAllowBrowseAKeyHolderLearnsNoName) {
  write_file(there("secret"), "secret");
  EXPECT_TRUE(refused(named(OperationKind::list, "", kDirectory), EACCES));
  for (const char* const path : {"secret", "missing"})
    EXPECT_TRUE(refused(named(OperationKind::look, path, kDirectory), EACCES));
}

TEST_F(Confinement, NoLookOrListingLeadsOutOfTheExport) {
  export_options().allow_browse = true;
  must(make_directories(scratch / "outside/d", 0755));
  ASSERT_TRUE(done(named(OperationKind::symlink, "door", kSymlink, "../outside")));
  const auto seen_by = [&](OperationKind kind, const std::string& path) {
    return await(start(named(kind, path, kDirectory))).findings.sightings.size();
  };
  EXPECT_EQ(seen_by(OperationKind::list, ""), 1);
  EXPECT_EQ(seen_by(OperationKind::list, "door"), 0);
  EXPECT_EQ(seen_by(OperationKind::look, "door/d"), 0);
  for (const std::string& path : std::vector<std::string>{"..", "a/../../outside", scratch / "outside"}) {
    for (const OperationKind kind : {OperationKind::look, OperationKind::list})
      EXPECT_TRUE(refused(named(kind, path, kDirectory), EINVAL)) << path;
  }
}

/// Acting as a user also shows how a receiver without root fares.
class PreservedOwners : public Rig {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
    export_options().owners = receive::Owners::preserve;
    ASSERT_EQ(::chmod(there().c_str(), 01777), 0);
  }
  static Work by(uint32_t uid, Work work) {
    work.operation.user = {uid, uid};
    return work;
  }
};

TEST_F(PreservedOwners, FilesBelongToTheirWritersAndRootIsSquashed) {
  for (const uint64_t size : {kKiB, 2 * kMiB}) {
    const spool::Id first = start(by(40001, file("one/f", noise(size))));
    ASSERT_TRUE(done(by(0, file("root", noise(size)))));
    ASSERT_EQ(await(first).kind, Kind::done);
    EXPECT_EQ(status_of(there("one"))->st_uid, 40001);
    EXPECT_EQ(status_of(there("one/f"))->st_uid, 40001);
    EXPECT_EQ(status_of(there("one/f"))->st_gid, 40001);
    EXPECT_EQ(status_of(there("root"))->st_uid, 65534);
  }
  EXPECT_TRUE(refused(by(UINT32_MAX, file("nobody_at_all", "x")), EPERM));
}

TEST_F(PreservedOwners, OneUserCannotReachAnothersFiles) {
  const Work secret = by(40001, file("one/f", "secret", 0600));
  ASSERT_TRUE(done(secret));
  EXPECT_TRUE(refused(by(40002, fetch_of(secret)), EACCES));
  EXPECT_TRUE(refused(by(40002, about(secret, OperationKind::attributes, "one/f")), EACCES));
  for (const uint64_t size : {kKiB, 2 * kMiB}) {
    const spool::Outcome outcome = run(by(40002, file("one/f", noise(size))));
    EXPECT_EQ(outcome.error.code, EACCES);
    EXPECT_TRUE(mentions(outcome.error.message, there("one/f")));
    EXPECT_TRUE(mentions(outcome.error.message, "permissions"));
  }
  EXPECT_TRUE(holds("one/f", "secret"));
}

/// What the spool tells of an object of `uid` that root has had a hand in.
Work owned_by(uint32_t uid, Provenance provenance, Work work) {
  work.operation.user = {uid, uid};
  work.operation.attributes.uid = work.operation.attributes.gid = uid;
  work.operation.provenance = std::move(provenance);
  return work;
}

TEST_F(PreservedOwners, ADirectoryIsLentOnlyByAnOwnerWhomTheRequestNames) {
  ASSERT_TRUE(done(owned_by(40001, {}, named(OperationKind::directory, "d", S_IFDIR | 0700))));
  for (const Work& work : {file("d/small", "x"), file("d/large", noise(2 * kMiB)),
                           named(OperationKind::directory, "d/directory", S_IFDIR | 0700),
                           named(OperationKind::symlink, "d/link", kSymlink, "small")}) {
    EXPECT_TRUE(refused(owned_by(40002, {.directory_owners = {{0}, {40003}, {40001, 2}}}, work), EACCES));
    EXPECT_TRUE(done(owned_by(40002, {.directory_owners = {{0}, {40001}}}, work)));
    EXPECT_EQ(status_of(there(work.operation.path))->st_uid, 40002);
  }
  // Root's own is not that of the user who stands in for root.
  ASSERT_EQ(::mkdir(there("roots").c_str(), 0700), 0);
  EXPECT_TRUE(refused(owned_by(40002, {.directory_owners = {{0}}}, file("roots/f", "x")), EACCES));
}

TEST_F(PreservedOwners, AChownOfItsDirectoryMayOvertakeARequest) {
  ASSERT_TRUE(done(owned_by(40001, {}, named(OperationKind::directory, "d", S_IFDIR | 0700))));
  source().sender->set_rate_limit(100 * kKiB);
  const spool::Id under_way = start(owned_by(40001, {}, file("d/large", noise(16 * kMiB))));
  run_until([&] { return !temporary().empty(); });
  ASSERT_TRUE(done(
      owned_by(40002, {.former_owners = {40001}}, named(OperationKind::attributes, "d", S_IFDIR | 0700))));
  ASSERT_EQ(status_of(there("d"))->st_uid, 40002);
  source().sender->set_rate_limit(0);
  EXPECT_EQ(await(under_way).kind, Kind::done);
  EXPECT_TRUE(done(owned_by(0, {.directory_owners = {{40001}}}, file("d/roots", "x"))));
  EXPECT_TRUE(refused(owned_by(40003, {}, file("d/strangers", "x")), EACCES));

  ASSERT_EQ(::chown(there("d").c_str(), 40004, 40004), 0);
  EXPECT_TRUE(refused(owned_by(40001, {}, file("d/late", "x")), EACCES));
}

TEST_F(PreservedOwners, ALargeFileThatIsGivenAwayAfterItsBatchArrives) {
  const Work work = file("f", noise(4 * kMiB));
  start(batch_of(work, 0, 4));
  run_until([&] { return !temporary().empty(); });
  Work sealed = owned_by(40001, {.former_owners = {0}}, work);
  sealed.operation.sent_ahead_to = "f";
  const spool::Id id = start(sealed);
  ASSERT_EQ(await(id).kind, Kind::done);
  EXPECT_EQ(status_of(there("f"))->st_uid, 40001);
  EXPECT_EQ(listing(), Paths{"f"});
}

TEST_F(PreservedOwners, AFileOfModeZeroStillServesItsOwner) {
  const Work work = by(40001, file("f", "content", 0));
  ASSERT_TRUE(done(work));
  EXPECT_EQ(run(fetch_of(work)).checksum.value().digest(), work.operation.digest);
  EXPECT_TRUE(done(about(work, OperationKind::verify, "f")));
  EXPECT_EQ(mode_there("f"), 0);
  EXPECT_TRUE(done(by(40001, named(OperationKind::attributes, "f", S_IFREG | 0400))));
  EXPECT_EQ(mode_there("f"), 0400);
}

}  // namespace
}  // namespace penstock::testing
