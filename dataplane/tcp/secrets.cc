// Derives unguessable numbers from the stack's key with SipHash. The stack's thread.
#include "dataplane/tcp/secrets.h"

#include <sodium/crypto_shorthash_siphash24.h>
#include <sodium/randombytes.h>

#include <bit>

namespace mx::tcp {
namespace {

enum class Purpose : std::uint8_t { kSequence, kTimestamp, kPort, kCookie };

// A cookie is 24 bits of hash over these 8: the period's parity, SACK, the MSS's index and the window shift.
constexpr std::uint32_t kCookieFields = 0xff;
constexpr std::uint32_t kCookieOddPeriod = 0x80;
constexpr std::uint32_t kCookieSack = 0x40;
constexpr std::uint32_t kCookieMssShift = 4;
constexpr std::uint32_t kCookieNoScaling = 0x0f;
constexpr std::array<std::uint16_t, 4> kCookieMss{536, 1300, 1460, 8960};

std::uint32_t keyed_hash(const Config& config, Purpose purpose, const Flow& flow, std::uint64_t first = 0,
                         std::uint64_t second = 0) {
  static_assert(sizeof(SecretKey) == crypto_shorthash_siphash24_KEYBYTES);
  const std::array<std::uint64_t, 4> words{
      flow.key(), std::uint64_t{config.address} << 8U | static_cast<std::uint8_t>(purpose), first, second};
  const auto input = std::bit_cast<std::array<unsigned char, sizeof words>>(words);
  std::array<unsigned char, crypto_shorthash_siphash24_BYTES> hash{};
  crypto_shorthash_siphash24(hash.data(), input.data(), input.size(), config.secret.data());
  return static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(hash));
}

std::uint32_t seal_cookie(const Config& config, const Flow& flow, std::uint32_t remote_sequence, std::uint64_t period,
                          std::uint32_t fields) {
  const std::uint64_t offer = std::uint64_t{remote_sequence} << 8U | fields;
  return (keyed_hash(config, Purpose::kCookie, flow, period, offer) & ~kCookieFields) | fields;
}

}  // namespace

SecretKey random_secret() {
  SecretKey key;
  randombytes_buf(key.data(), key.size());
  return key;
}

std::uint32_t initial_sequence(const Config& config, const Flow& flow, Time now) {
  return keyed_hash(config, Purpose::kSequence, flow) + static_cast<std::uint32_t>(now / std::chrono::microseconds(4));
}

std::uint32_t timestamp_offset(const Config& config, const Flow& flow) {
  return keyed_hash(config, Purpose::kTimestamp, flow);
}

std::uint32_t port_offset(const Config& config, const Endpoint& remote) {
  return keyed_hash(config, Purpose::kPort, {remote, 0});
}

std::uint32_t make_cookie(const Config& config, const Segment& syn, Time now) {
  const auto period = static_cast<std::uint64_t>(now / kCookiePeriod);
  std::uint32_t mss_index = kCookieMss.size() - 1;
  while (mss_index > 0 && kCookieMss[mss_index] > syn.syn.mss.value_or(0)) {
    --mss_index;
  }
  const std::uint32_t fields = (period % 2 == 1 ? kCookieOddPeriod : 0) | (syn.syn.sack_permitted ? kCookieSack : 0) |
                               mss_index << kCookieMssShift | syn.syn.window_shift.value_or(kCookieNoScaling);
  return seal_cookie(config, syn.flow, syn.sequence, period, fields);
}

std::optional<SynOptions> check_cookie(const Config& config, const Segment& ack, Time now) {
  const std::uint32_t cookie = ack.acknowledgment - 1;
  auto period = static_cast<std::uint64_t>(now / kCookiePeriod);
  if ((period % 2 == 1) != ((cookie & kCookieOddPeriod) != 0)) {
    --period;
  }
  if (cookie != seal_cookie(config, ack.flow, ack.sequence - 1, period, cookie & kCookieFields)) {
    return std::nullopt;
  }
  SynOptions options;
  options.mss = kCookieMss[(cookie >> kCookieMssShift) % kCookieMss.size()];
  options.sack_permitted = (cookie & kCookieSack) != 0;
  if ((cookie & kCookieNoScaling) != kCookieNoScaling) {
    options.window_shift = static_cast<std::uint8_t>(cookie & kCookieNoScaling);
  }
  return options;
}

}  // namespace mx::tcp
