// The bytes of a benchmark message: a stamp that says which message it is, then filler. One thread for each Payloads.
#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

namespace mxbench {

// Arbitrary 64-bit marks, so that no system's framing is taken for a stamp.
enum class Mark : std::uint64_t {
  kEvent = 0x9d3c'5b71'e2a8'46f1,
  kProbe = 0xb7e1'5162'8aed'2a6b,
  kRequest = 0xc3a5'c85c'97cb'3127,
  kReply = 0xd6e8'feb8'6659'fd93,
};

struct Stamp {
  Mark mark;
  std::uint64_t number;

  static Stamp at(const char* payload) {
    Stamp stamp{};
    std::memcpy(&stamp, payload, sizeof stamp);
    return stamp;
  }
};

class Payloads {
 public:
  // `size` is at least sizeof(Stamp).
  explicit Payloads(std::size_t size) : bytes_(size, '\0') {
    std::minstd_rand random(size);
    for (char& byte : bytes_) {
      byte = static_cast<char>(random());
    }
  }

  // Valid until the next call.
  std::string_view make(Stamp stamp) {
    std::memcpy(bytes_.data(), &stamp, sizeof stamp);
    return bytes_;
  }

  // Returns the stamp of a payload that came from make() for this size; throws for any other.
  [[nodiscard]] Stamp verify(std::string_view payload) const { return verify(payload, bytes_.size()); }

  // The same for one that was cut to `size` bytes.
  [[nodiscard]] Stamp verify(std::string_view payload, std::size_t size) const {
    if (payload.size() != size ||
        payload.substr(sizeof(Stamp)) != std::string_view(bytes_).substr(sizeof(Stamp), size - sizeof(Stamp))) {
      throw std::runtime_error("a payload arrived that was not sent: it is damaged, or another run shares the broker");
    }
    return Stamp::at(payload.data());
  }

 private:
  std::string bytes_;
};

}  // namespace mxbench
