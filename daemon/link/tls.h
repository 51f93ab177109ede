#pragma once

// TLS 1.3 with an external pre-shared key and ephemeral key exchange, on memory instead of a socket.
// An object belongs to one thread.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "link/key.h"

struct ssl_st;
struct ssl_ctx_st;

namespace penstock::link {

struct TlsDeleter {
  void operator()(ssl_st* ssl) const;
  void operator()(ssl_ctx_st* context) const;
};

using TlsContext = std::unique_ptr<ssl_ctx_st, TlsDeleter>;

Result<TlsContext> create_tls_context();

/// One end of one connection.
class Tls {
 public:
  /// AES-GCM is good for about 2^24.5 full records under one key (RFC 8446, section 5.5).
  static constexpr uint64_t kRecordsPerKey = 1 << 22;

  enum class Side { client, server };

  /// A client offers the first of `keys`; a server accepts any.
  static Result<std::unique_ptr<Tls>> create(const TlsContext& context, Side side, std::vector<Key> keys,
                                             uint64_t records_per_key = kRecordsPerKey);

  /// Sets the bytes that handshake() and read() consume: `first`, then `second`. Nothing is copied yet.
  void set_input(Bytes first, Bytes second = {});
  /// Whether all input has been turned into plaintext, and all of that was read.
  bool drained() const;

  /// True once the peer has proved that it holds the key; false while more input is needed.
  Result<bool> handshake();
  /// For a client, before handshake(): tells the server that it knows of Striping.
  Result<> offer_striping();
  /// Whether both ends of a finished handshake do.
  bool knows_striping() const;
  /// The key of a finished handshake.
  const Key& key() const { return key_; }

  /// Fills `out` or fails. `out` may be the very bytes given as first input, to decrypt in place.
  Result<> read(MutableBytes out);

  Result<> write(Bytes plaintext);
  /// One record, with as much padding as makes take_output() `output_bytes` long. No reader sees the padding.
  Result<> write_padded(Bytes plaintext, size_t output_bytes);
  /// Writes `data` and replaces it with as many bytes of output. The rest is left for take_output().
  Result<> write_in_place(MutableBytes data);
  std::string take_output();

 private:
  friend struct TlsCallbacks;
  Tls() = default;
  bool feed();

  std::unique_ptr<ssl_st, TlsDeleter> ssl_;
  std::vector<Key> keys_;
  Key key_;
  std::string identity_;
  Bytes input_;
  Bytes next_input_;
  uint64_t records_per_key_ = 0;
  uint64_t records_ = 0;
  size_t padding_bytes_ = 0;
};

}  // namespace penstock::link
