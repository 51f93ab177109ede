#include "base/summer.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/file_hasher.h"

namespace penstock {
namespace {

/// Between two of these, a long hole asks whether it is still wanted.
constexpr uint64_t kHoleStepBytes = 64 * kMiB;

const unsigned char* as_chars(Bytes data) { return reinterpret_cast<const unsigned char*>(data.data()); }

std::string big_endian(uint32_t value) {
  return std::string(text_of(std::bit_cast<std::array<std::byte, 4>>(htobe32(value))));
}

class Adler32 final : public Summer::Algorithm {
 public:
  void update(Bytes data) override { sum_ = isal_adler32(sum_, as_chars(data), data.size()); }
  std::string value() const override { return big_endian(sum_); }

 private:
  uint32_t sum_ = 1;
};

class Crc32c final : public Summer::Algorithm {
 public:
  void update(Bytes data) override {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): ISA-L only reads it.
    sum_ = crc32_iscsi(const_cast<unsigned char*>(as_chars(data)), static_cast<int>(data.size()), sum_);
  }
  std::string value() const override { return big_endian(~sum_); }

 private:
  uint32_t sum_ = UINT32_MAX;
};

class Xxh128 final : public Summer::Algorithm {
 public:
  void update(Bytes data) override { hash_.update(data); }
  std::string value() const override { return std::string(hash_.digest().raw()); }

 private:
  Hash hash_;
};

class MessageDigest final : public Summer::Algorithm {
 public:
  static std::unique_ptr<MessageDigest> of(const EVP_MD* type) {
    auto digest = std::make_unique<MessageDigest>();
    return EVP_DigestInit_ex(digest->context_.get(), type, nullptr) == 1 ? std::move(digest) : nullptr;
  }

  void update(Bytes data) override { CHECK(EVP_DigestUpdate(context_.get(), data.data(), data.size()) == 1); }

  std::string value() const override {
    const MessageDigest copy;
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned length = 0;
    CHECK(EVP_MD_CTX_copy_ex(copy.context_.get(), context_.get()) == 1 &&
          EVP_DigestFinal_ex(copy.context_.get(), bytes.data(), &length) == 1);
    return {bytes.begin(), bytes.begin() + length};
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

std::unique_ptr<Summer::Algorithm> algorithm_for(SumKind kind) {
  switch (kind) {
    case SumKind::adler32:
      return std::make_unique<Adler32>();
    case SumKind::crc32c:
      return std::make_unique<Crc32c>();
    case SumKind::md5:
      return MessageDigest::of(EVP_md5());
    case SumKind::sha256:
      return MessageDigest::of(EVP_sha256());
    case SumKind::xxh128:
      break;
  }
  return std::make_unique<Xxh128>();
}

}  // namespace

Result<Summer> Summer::of(SumKind kind) {
  if (std::unique_ptr<Algorithm> algorithm = algorithm_for(kind)) return Summer(kind, std::move(algorithm));
  return fail(EOPNOTSUPP, "OpenSSL does not allow {} on this node. Choose another checksum.",
              to_string(kind));
}

void Summer::feed(uint64_t offset, Bytes data) {
  static constexpr std::array<std::byte, 16 * kKiB> kZeros{};
  while (position_ < offset) {
    const Bytes zeros = Bytes(kZeros).first(std::min<uint64_t>(kZeros.size(), offset - position_));
    algorithm_->update(zeros);
    position_ += zeros.size();
  }
  if (position_ >= offset + data.size()) return;
  algorithm_->update(data.subspan(position_ - offset));
  position_ = offset + data.size();
}

Result<std::vector<Summer>> make_summers(SumKinds kinds) {
  std::vector<Summer> summers;
  for (const SumKind kind : kinds.list()) summers.push_back(TRY(Summer::of(kind)));
  return summers;
}

Sums sums_of(std::span<const Summer> summers) {
  Sums sums;
  for (const Summer& summer : summers) sums.set(summer.kind(), summer.value());
  return sums;
}

Result<Checksum> read_into(std::span<Summer> summers, int fd, uint64_t from, uint64_t size_bytes,
                           const GoOn& go_on) {
  const auto feed_all = [&](uint64_t offset, Bytes data) -> Result<> {
    for (Summer& summer : summers) {
      while (summer.position() + kHoleStepBytes < offset) {
        TRY(check_wanted(go_on));
        summer.feed(summer.position() + kHoleStepBytes, {});
      }
      summer.feed(offset, data);
    }
    return {};
  };
  std::vector<Extent> data = TRY(find_data(fd, size_bytes, go_on));
  if (from > 0) data = without(data, std::array{Extent{0, from}});
  Checksum content = TRY(checksum_extents(fd, size_bytes, data, go_on, feed_all));
  TRY(feed_all(size_bytes, {}));
  return content;
}

}  // namespace penstock
