// Commands as version 1 of the protocol put them on the wire. Every later version must read them the same, so
// add to this table and never change it.

#include "base/text.h"
#include "rig.h"

namespace penstock::testing {
namespace {

struct Recording {
  wire::Command command;
  std::string_view hex;
};

std::vector<Recording> recordings() {
  const Digest digest = *Digest::from_raw("0123456789abcdef");
  const wire::Request request{.id = 7,
                              .action = wire::Action::rename,
                              .path = "d/\xff",
                              .source = "old",
                              .attributes = {S_IFREG | 0640, 1000, 100, -5, kSomeTimeNs},
                              .user = {1001, 101},
                              .replaces_removed = true,
                              .version = 42,
                              .size_bytes = 5 * kGiB,
                              .digest = digest,
                              .offset = 3};
  const wire::Request stream{.id = 8, .path = "f", .version = 43, .size_bytes = kMiB};
  return {
      {wire::Hello{1, 1, "sixteen bytes id", "data", "sub/dir", "node", true},
       "0a2f0a2d080110011a107369787465656e2062797465732069642204646174612a077375622f64697232046e6f646538"
       "01"},
      {request,
       "0a4f124d080710051a03642fff22036f6c6428a0830230e807386441fbffffffffffffff4915cd71820d12d11450e907"
       "58656001682a7080808080147a1030313233343536373839616263646566800103"},
      {wire::Begin{stream, true, false, true}, "0a151a130a0d080810011a0166682b7080804010012001"},
      {wire::Begin{stream, true, true, false}, "0a151a130a0d080810011a0166682b7080804010011801"},
      {wire::Data{43, 5 * kGiB, 4096, 8192}, "0a10220e082b108080808014188020208040"},
      {wire::Clear{43, kMiB, 2 * kMiB}, "0a0d2a0b082b108080401880808001"},
      {wire::End{43, digest}, "0a163214082b121030313233343536373839616263646566"},
      {wire::Drop{43, "f", {1001, 101}}, "0a0c3a0a082b12016618e9072065"},
      {wire::Cancel{9}, "0a0442020809"},
      {wire::Welcome{1, kTiB}, "0a0b4a09080110808080808020"},
      {wire::Answer{7, wire::AnswerKind::done}, "0a06520408071001"},
      {wire::Answer{8, wire::AnswerKind::refused, {ENOSPC, "full"}}, "0a0e520c08081002181c220466756c6c"},
      {wire::Inventory{8, {{2, digest}, {3, wire::kStoredZeros}}, true},
       "0a385a360808123002000000000000003031323334353637383961626364656603000000000000000000000000000000"
       "00000000000000001801"},
      {wire::Yield{}, "0a026200"},
      {wire::Yield{true}, "0a0462020801"},
  };
}

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (; hex.size() >= 2; hex.remove_prefix(2)) {
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(0, 2)), nullptr, 16));
  }
  return bytes;
}

TEST(Recorded, CommandsOfVersionOneKeepTheirMeaning) {
  for (const auto& [command, hex] : recordings()) {
    const std::string today = to_hex(wire::encode(command));
    SCOPED_TRACE(today);
    EXPECT_EQ(today, hex);
    const Result<std::vector<wire::Command>> decoded = wire::decode(from_hex(hex), kMiB);
    ASSERT_EQ(code_of(decoded), 0);
    EXPECT_EQ(to_hex(wire::encode(decoded->at(0))), today);
  }
}

TEST(Recorded, AFieldFromALaterVersionIsIgnored) {
  const std::vector<wire::Command> decoded = must(wire::decode(from_hex("0a06420408097801"), 0));
  EXPECT_EQ(std::get<wire::Cancel>(decoded.at(0)).id, 9);
}

}  // namespace
}  // namespace penstock::testing
