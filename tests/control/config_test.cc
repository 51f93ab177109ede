#include "config/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/log.h"
#include "base/result.h"
#include "base/units.h"
#include "common/control/paths.h"
#include "support/expect.h"
#include "support/files.h"

namespace penstock::testing {
namespace {

using namespace std::chrono_literals;

const std::string kMount = "[[mount]]\npath = '/no/mnt'\nto = 'storage1/data'\n";
const std::string kReceive =
    "[receive]\nlisten = '127.0.0.1'\n[[export]]\nname = 'data'\npath = '/no/data'\n";

Result<config::Config> load(const std::string& text) {
  config::Config config = TRY(config::parse(text, "/no/etc/p.toml"));
  TRY(config::resolve_places(config));
  return config;
}

std::string mistake_in(const std::string& text) {
  const Result<config::Config> config = load(text);
  return config ? "(it was accepted)" : config.error().message;
}

TEST(Configuration, HasDefaultsForAllButThePlaces) {
  const config::Config config = must(load(kMount + kReceive));
  EXPECT_EQ(config.socket, "/run/penstock/control.sock");
  EXPECT_EQ(config.keys.at(0).path, "/etc/penstock/key");
  const config::Mount& mount = config.mounts.at(0);
  EXPECT_EQ(mount.to, "storage1:10480/data");
  EXPECT_EQ(mount.allow_other, ::geteuid() == 0);
  EXPECT_EQ(mount.spool.root_mode, mount.allow_other ? 01777U : 0755U);
  EXPECT_TRUE(mount.spool.live.empty());
  EXPECT_EQ(mount.spool.live_interval, 10s);
  EXPECT_FALSE(config.receive->exports.at(0).allow_delete);
}

TEST(Configuration, ToMayListWaysToOnePlace) {
  const auto with_to = [](const std::string& to) {
    return "workers = 3\n[[mount]]\npath = '/no/mnt'\nto = " + to;
  };
  const config::Mount mount = must(load(with_to("['a/data/sub', ' [::1]:7/data//sub/ ']"))).mounts.at(0);
  EXPECT_EQ(mount.to, "a:10480/data/sub, [::1]:7/data/sub");
  EXPECT_EQ(mount.send.peers, (std::vector<link::Address>{{"a"}, {"::1", 7}}));
  EXPECT_EQ(std::tie(mount.spool.destination, mount.send.link.workers, mount.send.link.strands),
            std::tuple("data/sub", 3U, 2U));
  EXPECT_TRUE(mentions(mistake_in(with_to("[]")), "p.toml:4: to: the list is empty"));
  EXPECT_TRUE(mentions(mistake_in(with_to("['a/data', 'b/other']")), "must lead to the same place"));
  EXPECT_TRUE(mentions(mistake_in(with_to("['a/data', 'a:10480/data']")), "listed twice"));
  EXPECT_TRUE(mentions(mistake_in(with_to("'a,b/data'")), "write several as a list"));
  EXPECT_TRUE(mentions(mistake_in(with_to("'a/data, b/data'")), "write several as a list"));
  EXPECT_TRUE(mentions(mistake_in("workers = 0\n" + kMount), "from 1 to 64"));
}

// A new name would strand every backlog at an upgrade.
TEST(Configuration, TheDefaultSpoolKeepsItsName) {
  EXPECT_EQ(must(load("state_dir = '/no/state'\n" + kMount)).mounts.at(0).spool.directory,
            "/no/state/spools/mnt-77353959a2ac");
}

TEST(Configuration, EveryKeyReachesItsSetting) {
  const config::Config config = must(load(R"(
    state_dir = "/no/state"
    socket = "/no/run/s"
    key_file = "key"
    log_level = "debug"
    drain_timeout = "2min"
    io_uring = false
    metrics_file = "/no/m.prom"
    metrics_interval = 5
    transport = "rdma"
    encrypt = true
    buffer_size = "256K"
    buffer_count = 8
    traffic_class = 106
    connect_timeout = 1
    handshake_timeout = 2
    heartbeat_interval = 0.5
    heartbeat_timeout = 4
    reconnect_interval = 6
    [[key]]
    name = "next"
    file = "/no/next"
    [receive]
    listen = "[::1]:7"
    max_links = 9
    direct_io = false
    commit_threads = 3
    time_slice = 2
    temporary_lifetime = "2d"
    [[export]]
    name = "data"
    path = "/no/data"
    allow_delete = true
    overwrite = false
    allow_fetch = false
    read_back = true
    keys = ["next"]
    owners = "preserve"
    commit_log = "/no/log"
    [[mount]]
    path = "/no/mnt"
    to = "h:1/data/a/b"
    spool = "/no/spool"
    spool_limit = "1G"
    allow_other = true
    root_mode = 0o770
    settle = 3
    settle_temporary = 4
    stall_timeout = 5
    hold = ["*.part"]
    markers = ["*.ok"]
    live = ["*.log", "slurm-*.out"]
    live_interval = "250ms"
    close = "deliver"
    hold_on_failed_exit = false
    replace_unseen = true
    rate_limit = "2M/s"
    idle_timeout = 7
    key = "next"
    transport = "tcp")"));
  EXPECT_EQ(std::tie(config.log_level, config.drain_timeout, config.metrics_file, config.metrics_interval),
            std::tuple(log::Level::debug, 2min, "/no/m.prom", 5s));
  EXPECT_EQ(std::tie(config.keys.at(0).path, config.keys.at(1).name), std::tuple("/no/etc/key", "next"));

  const receive::Options& receive = *config.receive;
  const link::Settings& link = receive.link;
  EXPECT_EQ(
      std::tie(link.transport, link.encrypt, link.buffer_bytes, link.window, link.links, link.traffic_class),
      std::tuple(link::TransportChoice::rdma, true, 256 * kKiB, 8U, 9U, 106));
  const link::Timeouts& timeouts = link.timeouts;
  EXPECT_EQ(std::tie(timeouts.connect, timeouts.handshake, timeouts.heartbeat, timeouts.silence,
                     timeouts.longest_backoff),
            std::tuple(1s, 2s, 500ms, 4s, 6s));
  EXPECT_EQ(std::tie(receive.listen, receive.disk, receive.direct_io, receive.commit_threads,
                     receive.time_slice, receive.temporary_lifetime),
            std::tuple(link::Address{"::1", 7}, disk::Method::plain, false, 3U, 2s, 48h));
  const receive::ExportOptions& data = receive.exports.at(0);
  EXPECT_EQ(std::tie(data.allow_delete, data.overwrite, data.allow_fetch, data.keys.at(0), data.owners,
                     data.commit_log),
            std::tuple(true, false, false, "next", receive::Owners::preserve, "/no/log"));
  EXPECT_TRUE(data.read_back);

  const config::Mount& mount = config.mounts.at(0);
  const spool::Options& spool = mount.spool;
  EXPECT_EQ(std::tie(spool.directory, spool.destination, spool.runtime_directory, spool.limit_bytes,
                     spool.root_mode),
            std::tuple("/no/spool", "data/a/b", "/no/run", kGiB, 0770U));
  EXPECT_EQ(std::tie(spool.settle, spool.settle_temporary, spool.stall_timeout, spool.hold.at(0),
                     spool.deliver_on_close, spool.hold_on_failed_exit),
            std::tuple(3s, 4s, 5s, "*.part", true, false));
  EXPECT_TRUE(spool.replace_unseen);
  EXPECT_EQ(std::tie(spool.live, spool.live_interval),
            std::tuple(std::vector<std::string>{"*.log", "slurm-*.out"}, 250ms));
  EXPECT_EQ(std::tie(spool.markers, spool.mount_path),
            std::tuple(std::vector<std::string>{"*.ok"}, "/no/mnt"));
  const send::Options& send = mount.send;
  EXPECT_EQ(std::tie(send.export_name, send.subdirectory, send.rate_limit_bytes_per_second, send.idle_timeout,
                     send.disk),
            std::tuple("data", "a/b", 2 * kMiB, 7s, disk::Method::plain));
  EXPECT_EQ(std::tie(send.link.transport, send.link.encrypt, mount.key_name),
            std::tuple(link::TransportChoice::tcp, true, "next"));
}

TEST(Configuration, IsReadAsPeopleTypeIt) {
  const config::Config config = must(
      load("\xef\xbb\xbftransport = ' RDMA'\r\nencrypt = 'Yes'\r\nbuffer_count = '8'\r\n[mount]\r\npath = "
           "'/no//mnt/./'\r\n"
           "to = 'Storage1:/data//sub/'\r\nspool_limit = '100 gib'\r\nroot_mode = 750\r\nhold = '*.part'"));
  const config::Mount& mount = config.mounts.at(0);
  EXPECT_EQ(std::tie(mount.path, mount.to, mount.spool.limit_bytes, mount.spool.root_mode),
            std::tuple("/no/mnt", "Storage1:10480/data/sub", 100 * kGiB, 0750U));
  EXPECT_EQ(std::tie(mount.send.link.transport, mount.send.link.encrypt, mount.send.link.window),
            std::tuple(link::TransportChoice::rdma, true, 8U));
  EXPECT_EQ(must(load("[[mount]]\npath = '/no/mnt'\nto = '[fe80::1]:99/data'")).mounts.at(0).send.peers.at(0),
            (link::Address{"fe80::1", 99}));
  for (const char* listen : {"99", "':99'", "'*:99'"}) {
    EXPECT_EQ(must(load(fmt::format("[receive]\nlisten = {}\n[export]\nname = 1\npath = '/no/data'", listen)))
                  .receive->listen,
              (link::Address{"0.0.0.0", 99}));
  }
}

TEST(Configuration, AMistakeNamesFileLineKeyAndRemedy) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kMount + "spool_limt = 1", "/no/etc/p.toml:4: unknown key `spool_limt`. Did you mean `spool_limit`?"},
      {"State-Dir = '/x'\n" + kMount, ":1: unknown key `State-Dir`. Did you mean `state_dir`?"},
      {kMount + "zzz = 1", "The keys here are path, to,"},
      {kMount + "key_file = '/k'", ":4: unknown key `key_file`. It belongs at the top"},
      {"listen = 'h'\n" + kMount, "It belongs under [receive]"},
      {"[[mounts]]\npath = '/m'", ":1: unknown table `mounts`"},
      {"transport = 'rmda'\n" + kMount,
       ":1: transport: \"rmda\" is not one of auto, rdma, tcp. Did you mean `rdma`?"},
      {kMount + "spool_limit = 100G", "Put the value in quotes: \"100G\""},
      {kMount + "spool = \u201c/s\u201d", "Use straight quotes"},
      {kMount + "spool =\u00a0'/s'", "no-break space"},
      {"```toml\n" + kMount, "Remove this line"},
      {"encrypt = true\rio_uring = true\r", "with LF or CRLF"},
      {kMount + "path = '/again'", "Give each key once"},
      {kMount + "spool_limit = -1", ":4: spool_limit: \"-1\" is not a size"},
      {kMount + "spool = ''", ":4: spool: the value is empty"},
      {kMount + "spool = '~/s'", "Write the path in full"},
      {kMount + "spool = '/s '", "ends with a space"},
      {kMount + "spool = ['/s']", "not a list"},
      {kMount + "markers = ['run/DONE']", ":4: markers: a name has no slash"},
      {kMount + fmt::format("markers = [{}]", fmt::join(std::vector<std::string>(65, "'x'"), ",")),
       "at most 64"},
      {kMount + "live = ['logs/*.log']", ":4: live: a name has no slash"},
      {kMount + "live = '*.log, *.out'", "write several as a list"},
      {kMount + "live_interval = 0", ":4: live_interval: "},
      {kMount + "live_interval = 'often'", ":4: live_interval: "},
      {kMount + "hold = '*.a, *.b'", "write several as a list"},
      {kMount + "hold = ['*.{a,b}']", "write several as a list"},
      {kMount + "spool_limit = 100", ":4: spool_limit: no file fits in 100 bytes"},
      {"buffer_size = 1\n" + kMount, "p.toml:1: "},
      {"[receive]\nlisten = 99999", ":2: listen: \"99999\" is not a whole number"},
      {kMount + "buffer_count = 0", "from 1 to 256"},
      {kMount + "buffer_size = 1", "p.toml:4: "},
      {kMount + "root_mode = 493", "is not a mode"},
      {kMount + "key = 'defualt'", "Did you mean `default`?"},
      {"[[mount]]\npath = '/m'", ":1: this mount needs `to`"},
      {"[[mount]]\npath = '/m'\nto = 'storage1'", ":3: to: \"storage1\" is not HOST[:PORT]/EXPORT"},
      {"[[mount]]\npath = '/m'\nto = 'h/data/../x'", "is not HOST[:PORT]/EXPORT"},
      {"[[mount]]\npath = '/m'\nto = 'h:99999/data'", ":3: to: "},
      {kReceive + "keys = []", "the list is empty"},
      {kReceive + "[[export]]\nname = 'data'\npath = '/x'", ":7: name: two exports"},
      {"[[export]]\nname = 'a'\npath = '/x'", "needs a table [receive]"},
      {"[receive]\nlisten = 'h'", "at least one [[export]]"},
      {"socket = '/" + std::string(200, 's') + "'\n" + kMount, "Choose a shorter one"},
      {"", "nothing to do"},
      {std::string("\xff\xfes\0", 4), "Save it as UTF-8"},
  };
  for (const auto& [text, expected] : cases) EXPECT_TRUE(mentions(mistake_in(text), expected));
}

TEST(Configuration, LoopsAreRefused) {
  const std::string second = "[[mount]]\nto = 'h/data'\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kMount + "spool = '/no/mnt/s'", "the spool /no/mnt/s lies in the mount /no/mnt"},
      {kMount + "spool = '/no'", "lies in the spool /no"},
      {"state_dir = '/no/mnt/s'\n" + kMount, "the state_dir /no/mnt/s lies in the mount"},
      {"socket = '/no/mnt/s'\n" + kMount, "the socket"},
      {"key_file = '/no/mnt/k'\n" + kMount, "the key"},
      {"metrics_file = '/no/mnt/m'\n" + kMount, "the metrics_file"},
      {kMount + kReceive + "commit_log = '/no/mnt/log'", "the commit_log"},
      {kMount + second + "path = '/no/mnt/'\nspool = '/no/s'", "is also the mount"},
      {kMount + second + "path = '/no/mnt/inner'", "lies in the mount"},
      {kMount + "spool = '/no/s'\n" + second + "path = '/no/m2'\nspool = '/no/s/'", "a spool of its own"},
      {kReceive + second + "path = '/no/data/m'", "would be sent again"},
      {kReceive + second + "path = '/no'", "lies in the mount"},
      {kReceive + kMount + "spool = '/no/data/s'", "senders could read"},
      {"key_file = '/no/data/k'\n" + kReceive, "senders could read"},
      {kReceive + "commit_log = '/no/data/log'", "senders could read"},
      {"key_file = '/no/k'\nmetrics_file = '/no/k'\n" + kMount, "it would be overwritten"},
  };
  for (const auto& [text, expected] : cases) EXPECT_TRUE(mentions(mistake_in(text), expected));
  EXPECT_EQ(mistake_in(kMount + "spool = '/no/mnt-spool'"), "(it was accepted)");
}

TEST(Configuration, ALoopThroughASymbolicLinkIsRefused) {
  const TempDir dir;
  must(make_directories(dir / "mnt", 0755));
  ASSERT_EQ(::symlink("mnt", (dir / "link").c_str()), 0);
  EXPECT_TRUE(mentions(
      mistake_in(fmt::format("[[mount]]\npath = '{0}/mnt'\nspool = '{0}/link/s'\nto = 'h/d'", dir.path())),
      "lies in the mount"));
}

TEST(Configuration, KnowsWhichChangesNeedARestart) {
  const std::string before = must(load(kMount)).fixed_settings;
  EXPECT_EQ(must(load("log_level = 'debug'\nkey_file = '/k'\n" + kMount +
                      "rate_limit = 1\n[[key]]\nname = 'n'\nfile = '/n'"))
                .fixed_settings,
            before);
  EXPECT_EQ(must(load(kMount + "spool_limit = '1G'")).fixed_settings, before);
  EXPECT_NE(must(load(kMount + "settle = 5")).fixed_settings, before);
}

TEST(Configuration, TimeLimitsMayBeUnlimited) {
  const auto spool_with = [](const std::string& line) {
    return must(load(kMount + line)).mounts.at(0).spool;
  };
  EXPECT_EQ(spool_with("").receipt_lifetime, std::nullopt);
  EXPECT_EQ(spool_with("receipt_lifetime = '30d'").receipt_lifetime, std::chrono::days(30));
  EXPECT_EQ(spool_with("receipt_lifetime = 'unlimited'").receipt_lifetime, std::nullopt);
  EXPECT_EQ(spool_with("stall_timeout = ' Unlimited'").stall_timeout, std::nullopt);
  EXPECT_EQ(spool_with("stall_timeout = 0").stall_timeout, Duration());
  for (const char* line : {"receipt_lifetime = 0", "receipt_lifetime = '1 month'", "stall_timeout = 'never'"})
    EXPECT_TRUE(mentions(mistake_in(kMount + line), "write \"unlimited\"")) << line;
}

TEST(Configuration, TheSampleIsValidWithEveryLineSwitchedOn) {
  std::string text = read_file(PENSTOCK_SOURCE_DIR "/systemd/penstock.toml");
  for (size_t at = 0; (at = text.find("\n#", at)) != std::string::npos; ++at) {
    if (text[at + 2] != ' ' && text[at + 2] != '\n') text.erase(at + 1, 1);
  }
  const config::Config config = must(load(text));
  EXPECT_EQ(config.mounts.size(), 1U);
  EXPECT_EQ(config.receive->exports.size(), 1U);
}

}  // namespace
}  // namespace penstock::testing
