#pragma once

#include <map>
#include <string>
#include <string_view>

namespace penstock::send {

/// Which receivers are known to export the storage that a spool's files have gone to. Plain bookkeeping.
class KnownStorage {
 public:
  /// What a receiver has said of itself.
  struct Claim {
    std::string address;
    /// Its storage id. Empty if it cannot tell.
    std::string mark;
    bool is_last_receiver = false;
  };

  /// `stored` is from encode(). `last_address` is where the spool has sent to last, if anywhere.
  KnownStorage(std::string_view stored, const std::string& last_address);
  std::string encode() const;

  /// Whether files may go to this receiver. If it is the only one in `to`, a person has chosen it.
  bool admits(const Claim& claim, bool is_only_address) const;
  /// Files are going to it. Unless its storage was known, all others are forgotten, and this returns true.
  bool use(const Claim& claim);

  /// It has been shown to export the same storage as the one in use, or not to.
  void add(const Claim& claim) { marks_[claim.address] = claim.mark; }
  void remove(const Claim& claim);

 private:
  bool knows(const std::string& mark) const;

  std::map<std::string, std::string> marks_;  ///< By address.
};

}  // namespace penstock::send
