#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "spool/content/remote_blocks.h"
#include "spool/view/lookups.h"

namespace penstock::spool {

/// An inquiry about a file, which goes from place to place while a rename may have moved that. Use it from
/// one thread at a time.
class RemoteQuestion {
 public:
  RemoteQuestion(Ledger& ledger, Inquiries& inquiries, Places places, Content content = {});

  // As those of Inquiry, but a refusal is an error.
  Result<Outcome> await(Call& call);
  Result<std::optional<Outcome>> await_until(Instant deadline);
  /// For an answer that has turned out to be wrong. Returns false if there is no place left.
  bool ask_next();

 private:
  /// Nothing if it has gone on to the next place.
  Result<std::optional<Outcome>> judge(std::optional<Outcome> answer);

  Ledger& ledger_;
  Inquiries& inquiries_;
  const Places places_;
  const Content content_;
  std::deque<Operation> untried_;
  int rounds_ = 0;
  std::unique_ptr<Inquiry> inquiry_;
};

/// Gets at the content of files that only the destination has. Those that this spool has not sent have no
/// digests here, and are known by their fingerprints.
class RemoteFiles {
 public:
  struct Parts {
    Ledger& ledger;
    Tree& tree;

    Inquiries& inquiries;
    RemoteBlocks& blocks;
    ForeignNodes& foreign;
    Overlay& overlay;
  };

  explicit RemoteFiles(const Parts& parts) : parts_(parts) {}

  /// Nothing unless the mount shows a foreign file whose digests the spool does not have.
  std::optional<Fingerprint> fingerprint_of(Transaction& tx, Id node) REQUIRES(spool_lock);
  /// Without a fingerprint it is for the file that was delivered.
  Places places_of(Id node, OperationKind kind, User user, std::optional<Fingerprint> fingerprint,
                   Extent range = {});

  // These are for files with a fingerprint.

  Result<size_t> read(Call& call, Handle& handle, const Fingerprint& file, uint64_t offset, MutableBytes out);
  Result<Extent> find_data(Call& call, Handle& handle, const Fingerprint& file, uint64_t offset);
  /// Has the receiver read an adopted file, so that a change can build on it as on a delivered one. Does
  /// nothing to any other.
  Result<> learn_digests(Call& call, Id node) EXCLUDES(spool_lock);

 private:
  std::vector<Operation> list_places(Transaction& tx, Id node, Operation like, User user)
      REQUIRES(spool_lock);
  Result<Findings> ask(Call& call, const std::function<Places()>& places);

  const Parts parts_;
};

}  // namespace penstock::spool
