#include "link/tls.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/units.h"
#include "link/frame.h"

namespace penstock::link {
namespace {

/// Work proceeds a record at a time, so that OpenSSL's copies stay in the cache.
constexpr size_t kPieceBytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr const char* kCipherName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kCipherId = {0x13, 0x01};
/// A record's header, its inner type and its tag.
constexpr size_t kRecordOverheadBytes = SSL3_RT_HEADER_LENGTH + 1 + EVP_GCM_TLS_TAG_LEN;
/// An application protocol (ALPN), led by its length. A server that knows none ignores the offer.
constexpr std::string_view kStriping = "\x11penstock-striping";

Failure fail_tls(int code, std::string_view what) {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return fail(code, "{} (TLS: {})", what, reason != nullptr ? reason : "no further detail");
}

const unsigned char* unsigned_data(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// Separate values for separate uses, none of which reveals the secret. Empty on failure.
std::string derive(const Key& key, std::string_view use) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> mac{};
  unsigned size = 0;
  HMAC(EVP_sha256(), key.secret.data(), static_cast<int>(key.secret.size()), unsigned_data(use), use.size(),
       mac.data(), &size);
  return {mac.begin(), mac.begin() + size};
}

std::string identity_of(const Key& key) { return derive(key, "penstock identity"); }

SSL_SESSION* session_for(SSL* ssl, const Key& key) {
  const std::string psk = derive(key, "penstock psk");
  SSL_SESSION* const session = SSL_SESSION_new();
  if (session != nullptr && !psk.empty() &&
      SSL_SESSION_set1_master_key(session, unsigned_data(psk), psk.size()) == 1 &&
      SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, kCipherId.data())) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
    return session;
  }
  SSL_SESSION_free(session);
  return nullptr;
}

}  // namespace

struct TlsCallbacks {
  static int offer(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, size_t* identity_bytes,
                   SSL_SESSION** session) noexcept {
    Tls& tls = *static_cast<Tls*>(SSL_get_app_data(ssl));
    tls.key_ = tls.keys_.front();
    tls.identity_ = identity_of(tls.key_);
    *identity = unsigned_data(tls.identity_);
    *identity_bytes = tls.identity_.size();
    *session = session_for(ssl, tls.key_);
    return *session != nullptr ? 1 : 0;
  }

  /// An unknown identity ends the handshake, so the key noted here is the one whose binder is checked.
  static int find(SSL* ssl, const unsigned char* identity, size_t identity_bytes,
                  SSL_SESSION** session) noexcept {
    Tls& tls = *static_cast<Tls*>(SSL_get_app_data(ssl));
    const std::string offered(identity, identity + identity_bytes);
    const auto key = std::ranges::find(tls.keys_, offered, identity_of);
    if (key == tls.keys_.end()) return 0;
    tls.key_ = *key;
    *session = session_for(ssl, *key);
    return *session != nullptr ? 1 : 0;
  }

  static int select_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_bytes,
                             const unsigned char* offered, unsigned offered_bytes,
                             void* /*unused*/) noexcept {
    unsigned char* found = nullptr;
    const int outcome = SSL_select_next_proto(&found, chosen_bytes, unsigned_data(kStriping),
                                              kStriping.size(), offered, offered_bytes);
    *chosen = found;
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
  }

  static size_t pad(SSL* ssl, int /*type*/, size_t /*length*/, void* /*unused*/) noexcept {
    return std::exchange(static_cast<Tls*>(SSL_get_app_data(ssl))->padding_bytes_, 0);
  }
};

void TlsDeleter::operator()(ssl_st* ssl) const { SSL_free(ssl); }
void TlsDeleter::operator()(ssl_ctx_st* context) const { SSL_CTX_free(context); }

Result<TlsContext> create_tls_context() {
  TlsContext context(SSL_CTX_new(TLS_method()));
  SSL_CTX* const raw = context.get();
  // One group that FIPS mode allows too, so that the handshake never takes an extra round.
  if (raw == nullptr || SSL_CTX_set_min_proto_version(raw, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(raw, kCipherName) != 1 || SSL_CTX_set1_groups_list(raw, "P-256") != 1 ||
      SSL_CTX_set_num_tickets(raw, 0) != 1) {
    return fail_tls(ENOTSUP, "cannot set up TLS 1.3. Check the system's OpenSSL configuration");
  }
  SSL_CTX_clear_options(raw, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_session_cache_mode(raw, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_psk_use_session_callback(raw, TlsCallbacks::offer);
  SSL_CTX_set_psk_find_session_callback(raw, TlsCallbacks::find);
  SSL_CTX_set_alpn_select_cb(raw, TlsCallbacks::select_protocol, nullptr);
  SSL_CTX_set_record_padding_callback(raw, TlsCallbacks::pad);
  return context;
}

Result<std::unique_ptr<Tls>> Tls::create(const TlsContext& context, Side side, std::vector<Key> keys,
                                         uint64_t records_per_key) {
  std::unique_ptr<Tls> tls(new Tls);
  tls->keys_ = std::move(keys);
  tls->records_per_key_ = records_per_key;
  tls->ssl_.reset(SSL_new(context.get()));
  SSL* const ssl = tls->ssl_.get();
  if (ssl != nullptr) SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (ssl == nullptr || SSL_get_rbio(ssl) == nullptr || SSL_get_wbio(ssl) == nullptr) {
    return fail_tls(ENOMEM, "cannot start a connection");
  }
  SSL_set_app_data(ssl, tls.get());
  if (side == Side::client) {
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);  // No certificate is trusted, so only the key can pass.
    SSL_set_connect_state(ssl);
  } else {
    SSL_set_accept_state(ssl);
  }
  return tls;
}

Result<> Tls::offer_striping() {
  if (SSL_set_alpn_protos(ssl_.get(), unsigned_data(kStriping), kStriping.size()) == 0) return {};
  return fail_tls(ENOMEM, "cannot start a connection");
}

bool Tls::knows_striping() const {
  const unsigned char* chosen = nullptr;
  unsigned chosen_bytes = 0;
  SSL_get0_alpn_selected(ssl_.get(), &chosen, &chosen_bytes);
  return chosen_bytes > 0;
}

void Tls::set_input(Bytes first, Bytes second) {
  input_ = first;
  next_input_ = second;
}

bool Tls::drained() const {
  return input_.empty() && next_input_.empty() && BIO_ctrl_pending(SSL_get_rbio(ssl_.get())) == 0 &&
         SSL_has_pending(ssl_.get()) == 0;
}

bool Tls::feed() {
  if (input_.empty()) input_ = std::exchange(next_input_, {});
  size_t fed = 0;
  BIO_write_ex(SSL_get_rbio(ssl_.get()), input_.data(), std::min(input_.size(), kPieceBytes), &fed);
  input_ = input_.subspan(fed);
  return fed > 0;
}

Result<bool> Tls::handshake() {
  ERR_clear_error();
  for (int result = 0; (result = SSL_do_handshake(ssl_.get())) != 1;) {
    if (SSL_get_error(ssl_.get(), result) != SSL_ERROR_WANT_READ) {
      if (!key_.secret.empty())
        return fail_tls(closed::kRefused, "the peer failed to prove that it holds the key");
      ERR_clear_error();
      return fail(closed::kRefused, "the peer offered no key that is accepted here");
    }
    if (!feed()) return false;
  }
  if (SSL_session_reused(ssl_.get()) != 1) return fail(closed::kRefused, "the peer did not use the key");
  keys_.clear();
  return true;
}

// In place is safe because plaintext is shorter than the records it came from, which feed() has copied.
Result<> Tls::read(MutableBytes out) {
  ERR_clear_error();
  while (!out.empty()) {
    size_t count = 0;
    if (SSL_read_ex(ssl_.get(), out.data(), out.size(), &count) == 1) {
      out = out.subspan(count);
    } else if (SSL_get_error(ssl_.get(), 0) != SSL_ERROR_WANT_READ) {
      return fail_tls(EBADMSG, "a frame was damaged or forged on its way");
    } else if (!feed()) {
      return violation("a frame that ends early");
    }
  }
  return {};
}

Result<> Tls::write(Bytes plaintext) {
  ERR_clear_error();
  if (records_ >= records_per_key_) {
    if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) return fail_tls(EIO, "cannot rekey");
    records_ = 0;
  }
  records_ += round_up(plaintext.size(), kPieceBytes) / kPieceBytes;
  size_t count = 0;
  if (SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count) != 1) {
    return fail_tls(EIO, "cannot encrypt");
  }
  return {};
}

Result<> Tls::write_padded(Bytes plaintext, size_t output_bytes) {
  const size_t bare_bytes =
      BIO_ctrl_pending(SSL_get_wbio(ssl_.get())) + plaintext.size() + kRecordOverheadBytes;
  padding_bytes_ = output_bytes - std::min(output_bytes, bare_bytes);
  return write(plaintext);
}

Result<> Tls::write_in_place(MutableBytes data) {
  while (!data.empty()) {
    const MutableBytes piece = data.first(std::min(data.size(), kPieceBytes));
    TRY(write(piece));
    size_t count = 0;
    BIO_read_ex(SSL_get_wbio(ssl_.get()), piece.data(), piece.size(), &count);
    CHECK(count == piece.size());
    data = data.subspan(count);
  }
  return {};
}

std::string Tls::take_output() {
  BIO* const output = SSL_get_wbio(ssl_.get());
  std::string records(BIO_ctrl_pending(output), '\0');
  size_t count = 0;
  BIO_read_ex(output, records.data(), records.size(), &count);
  return records;
}

}  // namespace penstock::link
