#include "test/proto/inputs.h"

#include <algorithm>
#include <array>
#include <vector>

#include "proto/varint.h"

namespace mx::proto::testing {

std::string Inputs::noise(std::size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random_());
  return bytes;
}

// Now and then padded, to more than is allowed too, or with stray bits in its last byte.
std::string Inputs::varint(std::uint64_t value) {
  char room[kMaxVarintBytes];
  std::string bytes(room, write_varint(room, value));
  if (below(30) != 0) return bytes;
  for (const std::size_t size = 2 + below(below(2) == 0 ? 4 : 10); bytes.size() < size; bytes.push_back(0)) {
    bytes.back() |= '\x80';
  }
  if (below(4) == 0) bytes.back() |= 0x70;
  return bytes;
}

std::string Inputs::tag(std::uint32_t field, unsigned wire_type) { return varint(field << 3 | wire_type); }

std::string Inputs::bytes_field(std::uint32_t field, std::string_view bytes) {
  std::string encoded = tag(field, 2);
  return encoded.append(varint(bytes.size())).append(bytes);
}

std::string Inputs::any_field(std::uint32_t field, int depth) {
  const unsigned wire_type = std::array{0, 1, 2, 5, 3}[below(depth < 3 ? 5 : 4)];
  if (wire_type == 2) return bytes_field(field, noise(below(6)));
  std::string encoded = tag(field, wire_type);
  if (wire_type == 0) return encoded.append(varint(number()));
  if (wire_type != 3) return encoded.append(noise(wire_type == 1 ? 8 : 4));
  for (auto count = below(3); count > 0; --count) encoded += any_field(1 + below(24), depth + 1);
  return encoded.append(tag(field, 4));
}

std::string Inputs::envelope_field(std::uint32_t field) {
  if (below(15) == 0) return any_field(below(2) == 0 ? field : 1 + below((1 << 29) - 1), 0);
  if (field == 5 || (field >= 8 && field <= 10)) return bytes_field(field, noise(below(below(4) == 0 ? 200 : 4)));
  if (field != 11 && field != 20) {
    std::string encoded = tag(field, 0);
    return encoded.append(varint(below(4) == 0 ? below(2) : number()));
  }
  std::string inner;
  for (auto count = below(3); count > 0; --count) inner += field == 11 ? varint(number()) : any_field(1 + below(5), 0);
  return bytes_field(field, inner);
}

std::string Inputs::envelope() {
  std::vector<std::uint32_t> fields;
  for (const std::uint32_t field : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 20, 21, 22, 23, 24}) {
    if (field == 4 || below(field < 10 ? 2 : 6) == 0) fields.insert(fields.end(), below(10) == 0 ? 2 : 1, field);
  }
  if (below(3) == 0) std::shuffle(fields.begin(), fields.end(), random_);
  std::string body;
  for (const std::uint32_t field : fields) body += envelope_field(field);
  return body;
}

std::string Inputs::batch() {
  std::string bytes;
  for (auto count = below(8); count > 0; --count) {
    bytes += below(5) == 0 ? any_field(1 + below(3), 0) : bytes_field(1, envelope());
  }
  return bytes;
}

std::string Inputs::mutated(std::string bytes) {
  for (auto count = 1 + below(3); count > 0 && !bytes.empty(); --count) {
    const std::size_t at = below(bytes.size());
    const std::size_t size = 1 + below(8);
    switch (below(5)) {
      case 0:
        bytes[at] ^= static_cast<char>(1 << below(8));
        break;
      case 1:
        bytes.insert(at, noise(1));
        break;
      case 2:
        bytes.erase(at, size);
        break;
      case 3:
        bytes.insert(at, bytes.substr(below(bytes.size()), size));
        break;
      default:
        bytes.resize(at);
    }
  }
  return bytes;
}

}  // namespace mx::proto::testing
