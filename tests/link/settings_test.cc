// What an administrator types: addresses, key files and sizes.

#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "link/backoff.h"
#include "rig.h"

namespace penstock::testing {
namespace {

TEST(LinkAddress, ReadsEveryUsualForm) {
  const std::pair<const char*, link::Address> cases[] = {
      {"storage1", {"storage1", 10480}},
      {"node-7.example.org:99", {"node-7.example.org", 99}},
      {"192.0.2.10:65535", {"192.0.2.10", 65535}},
      {"[2001:db8::1]:80", {"2001:db8::1", 80}},
      {"[::]", {"::", 10480}},
      {"2001:db8::1", {"2001:db8::1", 10480}},
      {"[fe80::1%ib0]:0", {"fe80::1%ib0", 0}}};
  for (const auto& [text, address] : cases) {
    EXPECT_EQ(must(link::parse_address(text)), address) << text;
    EXPECT_EQ(must(link::parse_address(to_string(address))), address) << text;
  }
}

TEST(LinkAddress, RefusesTheRest) {
  for (const char* const text : {"", ":80", "host:", "host:65536", "host:-1", "host:8o", "host:1:2", "a b",
                                 "a/b", "[", "[]", "[::1", "[::1]80", "[host]:80", "::1%", "tcp://host"}) {
    EXPECT_EQ(code_of(link::parse_address(text)), EINVAL) << text;
  }
}

TEST(KeyFile, IsPrivateRandomAndNeverOverwritten) {
  const TempDir dir;
  must(link::generate_key_file(dir / "a"));
  must(link::generate_key_file(dir / "b"));
  const link::Key key = must(link::load_key_file(dir / "a", "site"));
  EXPECT_EQ(key.name, "site");
  EXPECT_EQ(key.secret.size(), link::kKeyBytes);
  EXPECT_NE(key.secret, must(link::load_key_file(dir / "b")).secret);
  EXPECT_EQ(code_of(link::generate_key_file(dir / "a")), EEXIST);
  EXPECT_EQ(must(link::load_key_file(dir / "a", "site")), key);
  ASSERT_EQ(::symlink((dir / "elsewhere").c_str(), (dir / "link").c_str()), 0);
  EXPECT_EQ(code_of(link::generate_key_file(dir / "link")), EEXIST);
}

TEST(KeyFile, IsRefusedIfOthersHaveAccess) {
  const TempDir dir;
  must(link::generate_key_file(dir / "key"));
  for (const mode_t mode : {0640, 0604, 0620}) {
    ASSERT_EQ(::chmod((dir / "key").c_str(), mode), 0);
    const Result<link::Key> key = link::load_key_file(dir / "key");
    ASSERT_EQ(code_of(key), EACCES);
    EXPECT_TRUE(mentions(key.error().message, "chmod 600"));
  }
}

TEST(KeyFile, SurvivesAnEditorButNotDamage) {
  const TempDir dir;
  const auto load = [&](const std::string& content) {
    write_file(dir / "key", content);
    ::chmod((dir / "key").c_str(), 0600);
    return link::load_key_file(dir / "key");
  };
  const std::string hex = std::string(62, '0') + "fF";
  EXPECT_EQ(must(load("\xEF\xBB\xBF penstock-key-1:" + hex + "\r\n\n")).secret,
            std::string(31, '\0') + "\xff");
  for (const std::string& bad :
       {std::string(), hex, "penstock-key-1:" + hex.substr(1), "penstock-key-1:" + hex + "0",
        "penstock-key-1:0x" + hex.substr(2), std::string(5000, 'a')}) {
    EXPECT_EQ(code_of(load(bad)), EINVAL) << bad;
  }
  EXPECT_TRUE(mentions(load("penstock-key-2:" + hex).error().message, "newer format"));
  EXPECT_EQ(code_of(link::load_key_file(dir / "missing")), ENOENT);
  ASSERT_EQ(::mkfifo((dir / "fifo").c_str(), 0600), 0);
  EXPECT_EQ(code_of(link::load_key_file(dir / "fifo")), EINVAL);
}

TEST(LinkSettings, WhatCannotWorkIsRefusedAtStart) {
  const auto loop = must(EventLoop::create());
  for (const link::Settings& bad : std::initializer_list<link::Settings>{{.buffer_bytes = 0},
                                                                         {.buffer_bytes = 4095},
                                                                         {.window = 0},
                                                                         {.window = 257},
                                                                         {.links = 0},
                                                                         {.links = 257},
                                                                         {.timeouts = {.heartbeat = 0s}},
                                                                         {.timeouts = {.silence = 1s}}}) {
    EXPECT_EQ(code_of(link::create_endpoint(*loop, bad, link::Role::receiving, {test_key()})), EINVAL);
  }
  EXPECT_EQ(code_of(link::create_endpoint(*loop, {}, link::Role::sending, {})), EINVAL);
}

TEST(LinkSettings, DefaultPoolsHaveTheirDocumentedSize) {
  const auto loop = must(EventLoop::create());
  for (const auto& [role, mib] :
       {std::pair(link::Role::sending, 38U), std::pair(link::Role::receiving, 103U)}) {
    const auto endpoint = must(link::create_endpoint(*loop, {}, role, {test_key()}));
    const size_t bytes = endpoint->send_pool().memory().size() + endpoint->receive_pool().memory().size();
    EXPECT_EQ(bytes, link::pool_bytes({}, role));
    EXPECT_EQ(bytes / kMiB, mib);
  }
}

TEST(LinkBackoff, DoublesToItsLimitWithJitter) {
  link::Backoff backoff(system_runtime(), {.first_backoff = 100ms, .longest_backoff = 1s});
  std::set<Duration> longest;
  Duration ceiling = 100ms;
  for (int i = 0; i < 50; ++i, ceiling = std::min<Duration>(2 * ceiling, 1s)) {
    const Duration pause = backoff.next();
    EXPECT_TRUE(pause >= ceiling / 2 && pause <= ceiling);
    if (ceiling == 1s) longest.insert(pause);
  }
  EXPECT_GT(longest.size(), 5U);
  backoff.reset();
  EXPECT_LE(backoff.next(), 100ms);
}

}  // namespace
}  // namespace penstock::testing
