// Under which mount an export lies, and the record of it.

#include "receive/export/mount_record.h"

#include <algorithm>
#include <filesystem>

#include "support/expect.h"
#include "support/files.h"
#include "support/system_calls.h"

namespace penstock::testing {
namespace {

using receive::MountPlace;
using receive::MountRecord;

constexpr std::string_view kMountTable =
    "20 20 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
    "21 20 8:1 /data /data rw master:1 - ext4 /dev/sda1 rw\n"
    "30 20 0:40 / /my\\040nfs rw - autofs systemd-1 rw\n"
    "31 30 0:41 / /my\\040nfs rw shared:2 master:3 - nfs4 server:/ rw\n"
    "32 31 0:41 / /my\\040nfs rw - nfs4 server:/ rw\n"
    "33 32 0:41 /run /my\\040nfs/run rw - nfs4 server:/ rw\n"
    "40 20 8:2 /bound /bound rw - ext4 /dev/sda2 rw\n"
    "41 20 8:1 /srv/elsewhere /moved rw - ext4 /dev/sda1 rw\n";

TEST(MountTable, ADirectoryBoundOntoItselfIsPartOfTheMountBeneath) {
  for (const char* id : {"20", "21"}) {
    EXPECT_EQ(receive::mount_place_in(kMountTable, id), (MountPlace{"/", "/", "ext4"}));
  }
  for (const char* id : {"31", "32", "33"}) {
    EXPECT_EQ(receive::mount_place_in(kMountTable, id), (MountPlace{"/my\\040nfs", "/", "nfs4"}));
  }
}

TEST(MountTable, AnyOtherBindMountIsAPlaceOfItsOwn) {
  EXPECT_EQ(receive::mount_place_in(kMountTable, "40"), (MountPlace{"/bound", "/bound", "ext4"}));
  EXPECT_EQ(receive::mount_place_in(kMountTable, "41"), (MountPlace{"/moved", "/srv/elsewhere", "ext4"}));
}

class RecordOfMount : public ::testing::Test {
 protected:
  RecordOfMount() { must(make_directories(options.path, 0755)); }
  Result<std::shared_ptr<MountRecord>> open() const { return MountRecord::open(scratch / "state", options); }
  void replace_record(std::string_view content) const {
    must(must(open())->open_root());
    write_file(std::filesystem::directory_iterator(scratch / "state")->path(), content);
  }

  TempDir scratch;
  receive::ExportOptions options{.name = "data", .path = scratch / "export"};
};

TEST_F(RecordOfMount, InspectingRecordsNothing) {
  EXPECT_TRUE(must(open())->inspect());
  EXPECT_FALSE(std::filesystem::exists(scratch / "state"));
}

TEST_F(RecordOfMount, TheFirstOpeningSyncsTheRecord) {
  const std::string directory = scratch / "records";  // A Tap passes over one that is named "state".
  const Tap tap;
  must(must(MountRecord::open(directory, options))->open_root());
  EXPECT_EQ(std::ranges::count(tap.calls(), "sync " + directory), 1);
}

TEST_F(RecordOfMount, ANewerFormatIsRefused) {
  replace_record("penstock mount 2\n");
  EXPECT_TRUE(mentions(open().error().message, "newer Penstock"));
}

TEST_F(RecordOfMount, ADamagedOneRefusesUntilItIsAcknowledged) {
  replace_record("");
  const std::shared_ptr<MountRecord> record = must(open());
  EXPECT_TRUE(mentions(record->open_root().error().message, "is damaged"));
  EXPECT_TRUE(must(record->acknowledge()));
  EXPECT_TRUE(record->open_root());
  EXPECT_FALSE(must(record->acknowledge()));
  EXPECT_TRUE(must(open())->open_root());
}

}  // namespace
}  // namespace penstock::testing
